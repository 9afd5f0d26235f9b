import os
import secrets
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from callstep import ApprovalStep, Pipeline, PipelineSchedule, StepRetryPolicy
from callstep.core.committer import Committer
from callstep.server import create_app
from callstep.settings import Settings
from callstep.store import open_store
from callstep.times import MINUTE
from tests.web.browsing import DESKTOP, PHONE, chromium, find_chromium, served, served_by_command
from tests.web.scenes import Stage, call, chain, fan, training
from tests.web.visiting import SECRET, with_keys

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        (pytest.fail if os.getenv("CI") else pytest.skip)("chromium is not on PATH.")
    with chromium() as browser:
        yield browser


@pytest.fixture
def on_redis():
    return False


# The main flows run once more under a real `callstep serve`, on Redis.
also_on_redis = pytest.mark.parametrize("on_redis", [False, True], ids=["sqlite", "serve-redis"])


@pytest.fixture
def store_settings(on_redis, request, tmp_path):
    if on_redis:
        url = request.getfixturevalue("shared_redis").store_url
        return Settings(store_url=url, namespace=f"test-{secrets.token_hex(4)}")
    return Settings(store_url=f"sqlite:///{tmp_path}/store.db")


@pytest.fixture
def visit(browser, on_redis, tmp_path):
    """Opens a tab, in which no script may break, no policy be violated and no request leave."""
    complaints = []
    with ExitStack() as stack:

        def visit(stage, path, keys=False, **options):
            if on_redis:
                server = served_by_command(stage.committer.settings, tmp_path, keys)
            else:
                server = served(create_app(stage.committer, with_keys() if keys else None))
            url = stack.enter_context(server)
            context = browser.new_context(base_url=url, **{"viewport": DESKTOP} | options)
            tab = stack.enter_context(context).new_page()
            tab.set_default_timeout(60_000)
            tab.on("pageerror", complaints.append)
            tab.on("console", lambda line: "Policy" in line.text and complaints.append(line.text))
            tab.on("request", lambda sent: sent.url.startswith(url) or complaints.append(sent.url))
            tab.goto(path)
            return tab

        yield visit
    assert not complaints


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).click()


def box(tab, name):
    return tab.locator(f".cs-graph a[href$='/{name}'] .cs-box")


def sign_in(tab):
    tab.get_by_label("Key id").fill("root")
    tab.get_by_label("Secret").fill(f"{SECRET}-root")
    press(tab, "Sign in")


@also_on_redis
def test_signing_in_starting_stopping_and_retrying_need_no_script(stage, visit):
    stage.store(training())
    tab = visit(stage, "/pipelines/ranker", keys=True, java_script_enabled=False)
    sign_in(tab)
    tab.get_by_role("link", name="Start…").click()
    tab.get_by_label("Region").select_option("us")
    tab.get_by_label("Rounds").fill("lots")
    press(tab, "Start")
    expect(tab.get_by_role("alert")).to_contain_text("Rounds must be of type Integer")
    tab.get_by_label("Rounds").fill("12")
    press(tab, "Start")
    tab.get_by_text("Stop…").click()
    press(tab, "Stop the execution")
    press(tab, "Retry")
    expect(tab.get_by_text("Retried once")).to_be_visible()
    given = stage.operations.parameters(stage.operations.latest("ranker"))
    assert (given["Region"], given["Rounds"]) == ("us", 12)


@also_on_redis
def test_an_approval_on_a_phone_survives_a_typo_signing_in_again_and_going_back(stage, visit):
    id = stage.trained()
    tab = visit(stage, f"/executions/{id}", keys=True, viewport=PHONE)
    sign_in(tab)
    box(tab, "sign-off").click()
    tab.get_by_label("traffic").fill("ten")
    tab.get_by_label("false").check()
    tab.context.clear_cookies(name="callstep_session")
    press(tab, "Approve")
    sign_in(tab)
    expect(tab.get_by_label("traffic")).to_have_value("ten")
    press(tab, "Approve")
    expect(tab.get_by_role("alert")).to_contain_text("traffic must be of type Integer")
    expect(tab.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(tab.get_by_label("traffic")).to_be_in_viewport()
    tab.get_by_label("traffic").fill("10")
    press(tab, "Approve")
    expect(tab.locator("h1")).to_contain_text("Succeeded")
    assert stage.step(id, "sign-off").outputs == {"traffic": 10, "announce": False, "note": ""}
    tab.go_back()
    expect(tab.locator("h1")).to_contain_text("sign-off")


def test_a_rejection_is_not_held_up_by_empty_outputs(stage, visit):
    tab = visit(stage, f"/executions/{stage.trained()}/steps/sign-off")
    tab.get_by_text("Reject instead").click()
    press(tab, "Reject")
    expect(tab.locator("h1")).to_contain_text("Failed")


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("script", [False, True])
def test_no_key_or_button_turns_a_rejection_into_an_approval(stage, visit, shared, script):
    id = stage.start(Pipeline("p", steps=[ApprovalStep("ok", {}, {"note": str})]))
    tab = visit(stage, f"/executions/{id}/steps/ok", java_script_enabled=script)
    if shared:
        tab.get_by_text("Let someone else answer").click()
        tab.get_by_role("link", name="See what they get").click()

    def refused(act, message):
        with tab.expect_navigation():
            act()
        expect(tab.get_by_role("alert")).to_contain_text(message)
        assert stage.step(id, "ok").open_attempt

    tab.get_by_text("Reject instead").click()
    refused(lambda: tab.get_by_label("Your name").press("Enter"), "Press the button")
    tab.get_by_text("Reject instead").click()
    tab.get_by_label("Reason").fill("Biased.")
    tab.get_by_label("Reason").press("Enter")
    tab.get_by_label("Your name").fill("Dana")
    refused(lambda: tab.get_by_label("Your name").press("Enter"), "Press the button")
    refused(lambda: tab.get_by_label("note").press("Enter"), "Press the button")
    refused(lambda: press(tab, "Approve"), "Clear the reason")
    tab.get_by_label("Reason").press("Tab")
    tab.keyboard.press("Enter")
    expect(tab.locator("h1")).to_contain_text("Failed")
    record = stage.step(id, "ok")
    assert (record.reason, record.attempts[0].sender) == ("Biased.", "Dana (not signed in)")


@also_on_redis
def test_the_graph_is_coloured_live_and_what_is_open_stays_open(stage, visit):
    id = stage.start(chain(2))
    tab = visit(stage, f"/executions/{id}")
    card = box(tab, "s0").locator(".cs-card")
    before = card.evaluate("card => getComputedStyle(card).stroke")
    tab.get_by_text("Stop…").click()
    stage.reply(id, "s0")
    expect(box(tab, "s0")).to_contain_text("Succeeded")
    expect(card).not_to_have_css("stroke", before)
    expect(tab.get_by_role("button", name="Stop the execution")).to_be_visible()
    stage.reply(id, "s1")
    expect(tab).to_have_title(f"Succeeded: chain {id} · Callstep")
    expect(tab.locator("main[data-live]")).to_have_count(0)


def test_a_live_page_keeps_the_typing_and_the_attempt_that_its_form_showed(stage, visit):
    again = [StepRetryPolicy(["Callstep.TIMEOUT"], max_attempts=2)]
    ask = ApprovalStep(
        "ok", {}, {"note": str}, depends_on=["a"], timeout="PT1M", retry_policies=again
    )
    id = stage.start(Pipeline("p", steps=[call("a"), ask]))
    tab = visit(stage, f"/executions/{id}/steps/ok")
    stage.reply(id, "a")
    tab.get_by_label("note").fill("Half a thou")
    first_link = tab.locator("[data-share] pre").first.text_content()
    stage.wait(2 * MINUTE), stage.wait(MINUTE // 2)
    expect(tab.get_by_role("cell", name="Attempt 2")).to_be_visible()
    expect(tab.get_by_label("note")).to_be_focused()
    expect(tab.locator("[data-share] pre").first).not_to_have_text(first_link)
    expect(tab.get_by_text("This form is for an attempt that has ended.")).to_be_visible()
    press(tab, "Approve")
    expect(tab.get_by_role("alert")).to_contain_text("Your answer was not used")
    expect(tab.get_by_label("note")).to_have_value("Half a thou")
    assert stage.step(id, "ok").open_attempt


def test_a_live_page_says_when_the_store_is_down_and_recovers(own_redis, visit):
    stage = Stage(Committer(open_store(own_redis.url), Settings(store_url=own_redis.url)))
    path = f"/executions/{stage.start(chain(1))}"
    tab = visit(stage, path)
    own_redis.kill()
    expect(tab.get_by_role("status")).to_contain_text("The store is not answering")
    expect(box(tab, "s0")).to_be_visible()
    tab.reload()
    expect(tab.locator("h1")).to_have_text("The store is not answering")
    own_redis.start()
    expect(box(tab, "s0")).to_be_visible()


def test_a_pipelines_scheduled_executions_stay_inside_their_card(stage, visit):
    schedule = PipelineSchedule(cron="30 2 * * *", timezone="America/Los_Angeles")
    stage.store(Pipeline("nightly", steps=[call("a")], schedules=[schedule]))
    stage.wait(24 * 60 * MINUTE)
    [execution] = stage.committer.store.executions.scan()
    stage.wait(70 * MINUTE)
    stage.reply(execution.id, "a")
    tab = visit(stage, "/pipelines/nightly")
    for width in (1280, 1101, 1000):
        tab.set_viewport_size({"width": width, "height": 900})
        spare = "table => table.parentNode.clientWidth - table.offsetWidth"
        assert tab.locator(".split .rows").evaluate(spare) >= 0, width


def test_no_page_is_wider_than_a_phone_and_no_name_leaves_its_box(stage, visit):
    name = "W" * 64
    wide = stage.start(Pipeline("p" * 200, steps=[call(name, {"x": "y" * 900}), call("gpu-eval")]))
    id, many = stage.trained(), stage.start(fan(12))
    done = stage.ran_jobs()
    tab = visit(stage, "/", viewport=PHONE, color_scheme="dark")
    for path in [
        *("/", "/executions", "/waiting", "/pipelines/ranker", "/pipelines/ranker/start"),
        *(f"/executions/{each}" for each in (id, many, wide)),
        *(f"/executions/{id}/steps/{step}" for step in ("sign-off", "featurize")),
        *(f"/executions/{wide}/steps/{name}", f"/executions/{done}/steps/tune", "/pipelines/jobs"),
    ]:
        tab.goto(path)
        assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
        overflowing = """texts => texts.filter(text => text.getBBox().x + text.getBBox().width
            > text.parentNode.querySelector('rect').getBBox().width).map(text => text.innerHTML)"""
        assert tab.locator(".cs-box text").evaluate_all(overflowing) == [], path


@also_on_redis
def test_a_focused_link_keeps_its_target_while_rows_come_and_go(stage, visit):
    old, kept = stage.start(chain(1)), stage.start(fan(1))
    tab = visit(stage, "/executions?status=Executing")
    tab.get_by_role("link", name=kept).focus()
    stage.wait(1), stage.reply(old, "s0")
    new = [stage.start(chain(1)) for _ in range(2)]
    expect(tab.get_by_role("link", name=new[1])).to_be_visible()
    expect(tab.get_by_role("link", name=old)).to_have_count(0)
    expect(tab.locator(":focus")).to_have_attribute("href", f"/executions/{kept}")


def test_a_wide_graph_opens_at_its_failure(stage, visit):
    id = stage.start(fan(12))
    stage.reply(id, "split"), stage.reply(id, "part-11", "Failed")
    tab = visit(stage, f"/executions/{id}", viewport=PHONE)
    expect(box(tab, "part-11")).to_be_in_viewport(ratio=1)


def test_right_to_left_text_runs_from_the_right(stage, visit):
    text = "שלום עולם!"
    steps = [call("a", {"x": text}, description=text, display_name=text), call("b")]
    id = stage.start(Pipeline("p", steps=steps), display_name=text)
    stage.reply(id, "a", "Failed", reason=f"ValueError: {text}")
    # The closing mark has no direction of its own, so it shows how the whole text was laid out.
    directions = """text => {
        const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
        for (let node; (node = walker.nextNode()); ) {
            const start = node.data.indexOf(text), range = document.createRange();
            if (start < 0 || node.parentNode.nodeName === "title") continue;
            const left = at => (range.setStart(node, at), range.setEnd(node, at + 1),
                range.getBoundingClientRect().x);
            found.push(left(start + text.length - 1) < left(start) ? "rtl" : node.data);
        }
        return found;
    }"""
    tab = visit(stage, "/")
    for path in (f"/executions/{id}", f"/executions/{id}/steps/a", "/waiting", "/executions"):
        tab.goto(path)
        assert set(tab.evaluate(directions, text)) == {"rtl"}, path


@also_on_redis
def test_another_output_is_charted_and_a_point_leads_to_its_execution(stage, visit):
    first, _ = stage.scored(0.9), stage.scored(0.8)
    tab = visit(stage, "/pipelines/scored")
    tab.get_by_label("Output to chart").select_option("fit/rows")
    press(tab, "Show")
    tab.get_by_role("img", name="fit/rows in 2 executions").locator("circle").first.click()
    expect(tab.locator("h1")).to_contain_text(first)
