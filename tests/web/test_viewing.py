import json

import pytest

from callstep import (
    ApprovalStep,
    CacheConfig,
    ForEachStep,
    ParameterString,
    Pipeline,
    StepDependency,
    StepRetryPolicy,
    TriggerCondition,
)
from callstep.core.committer import Committer
from callstep.core.executions import Executions, StartOptions
from callstep.core.pipelines import Pipelines
from callstep.engine.selection import Selection
from callstep.server import create_app
from callstep.settings import Settings
from callstep.store import keys, open_store
from callstep.store.backend import Write
from callstep.store.dead_letters import DeadLetter
from callstep.times import DAY, HOUR, MINUTE, SECOND, spoken, to_iso
from tests.web.scenes import Stage, call, chain, fan, loop, training
from tests.web.visiting import Guest


def walk(guest, path, containing):
    """The links on each page of a list."""
    pages = []
    while path:
        page = guest.open(path)
        pages.append(page.links(containing))
        [path] = page.links(rel="next") or [None]
    return pages


def crawl(guest):
    """The text of every page that links lead to."""
    seen, todo, texts = {"/"}, ["/"], []
    while todo:
        page = guest.open(path := todo.pop())
        assert page.status == 200, path
        fresh = {each.partition("#")[0] for each in page.links()} - seen
        seen |= fresh
        todo += fresh
        texts.append(page.text)
    return texts


def test_links_of_a_pipeline_that_has_only_drafts_lead_somewhere(stage, guest):
    definition = Pipeline("scratch", steps=[call("try")]).definition()
    draft = Pipelines(stage.committer).draft("scratch", definition)
    id = Executions(stage.committer).start("scratch", {}, StartOptions(draft=draft)).id
    page = guest.open(f"/executions/{id}")
    assert {guest.open(link).status for link in page.links()} == {200}
    [to_pipeline] = page.links("/pipelines/scratch")
    assert id in guest.open(to_pipeline).text


def test_every_link_leads_to_a_page(stage, guest):
    stage.trained(0.5), stage.trained(), stage.store(training()), stage.start(fan(20))
    assert len(crawl(guest)) > 60


def test_the_rarer_states_have_pages_too(stage, guest):
    cached = call("a", outputs={"n": int}, cache_config=CacheConfig(True, "P1D"))
    flaky = call("b", depends_on=["a"], retry_policies=[StepRetryPolicy(["Busy"], max_attempts=2)])
    steps = [
        cached,
        flaky,
        call("tidy", depends_on=[StepDependency("b", TriggerCondition.FAILED)]),
        ForEachStep("none", [], for_each_body=[call("unused")], depends_on=["a"]),
    ]
    pipeline = Pipeline("rare", steps=steps)
    stage.reply(first := stage.start(pipeline), "a", outputs={"n": 1})
    stage.reply(first, "b", "Failed"), stage.reply(first, "tidy")
    stage.reply(stage.start(pipeline), "b", "Failed", error="Busy")
    stage.operations.stop(stage.start(pipeline, selection=Selection(steps=["b"], source=first)))
    stage.reply(again := stage.start(loop(2, at_once=1)), "work-0", "Failed")
    stage.reply(again, "work-1"), stage.operations.retry(again)
    stage.operations.stop(stage.start(loop(2)))
    text = " ".join(crawl(guest))
    for words in ("Completed with failures", "Cached from", "Copied from", "Retrying", "Stopping"):
        assert words in text
    assert "Its list is empty." in text


def test_an_empty_store_says_how_to_begin(guest):
    assert "callstep submit" in guest.open("/").text
    for path in ("/executions", "/approvals", "/waiting", "/dead-letters"):
        assert guest.open(path).status == 200


def test_pages_warn_while_no_worker_runs(stage, guest):
    assert "No worker is running" in guest.open("/").text
    stage.worker()
    assert "No worker is running" not in guest.open("/").text


def test_a_step_shows_its_arguments_typed_outputs_artifacts_and_attempts(stage, guest):
    text = guest.open(f"/executions/{stage.trained()}/steps/train").text
    assert "rounds 400 region eu" in text
    assert (
        'model Artifact s3://models/ranker/7 system.Model {"trees": 400} score Float 0.87' in text
    )
    assert "Attempt 1 OutOfMemory CUDA ran out of memory. Failed" in text


def test_a_step_says_why_it_waits_was_skipped_or_failed(stage, guest):
    good, bad = stage.trained(), stage.trained(0.5)
    stage.reply(good, "load-test", "Heartbeat", progress=0.4, message="warming up")
    for id, step, why in [
        (good, "deploy", "Waits for load-test, sign-off."),
        (good, "load-test", "40% done"),
        (good, "too-weak", "Condition 'good-enough' was true."),
        (bad, "too-weak", "The model scored too low."),
    ]:
        assert why in guest.open(f"/executions/{id}/steps/{step}").text


def test_a_long_value_is_cut_and_can_be_had_whole(stage, guest):
    id = stage.start(Pipeline("p", steps=[call("a", {"rows": list(range(50_000))})]))
    page = guest.open(f"/executions/{id}/steps/a")
    assert len(page.html) < 20_000
    [whole] = page.links("values.json")
    assert json.loads(guest.open(whole).html)["arguments"]["rows"][-1] == 49_999


def test_executions_are_paged_without_gaps_even_within_one_millisecond(stage, guest):
    ids = [stage.start(chain(1)) for _ in range(120)]
    pages = walk(guest, "/executions?pipeline=chain", "/executions/")
    assert [len(page) for page in pages] == [50, 50, 20]
    assert {each.rpartition("/")[2] for page in pages for each in page} == set(ids)


def test_executions_are_filtered_by_pipeline_status_and_day(stage, guest):
    old, first_day = stage.start(chain(1)), to_iso(stage.now)[:10]
    stage.reply(old, "s0")
    stage.wait(2 * DAY)
    new, other = stage.start(chain(1)), stage.start(fan(1))
    for query, ids in [
        ("pipeline=chain", {old, new}),
        ("status=executing", {new, other}),
        ("pipeline=chain&status=Succeeded", {old}),
        (f"until={first_day}", {old}),
        (f"since={to_iso(stage.now)[:10]}&pipeline=&status=", {new, other}),
    ]:
        found = guest.open(f"/executions?{query}").links("/executions/")
        assert {each.rpartition("/")[2] for each in found} == ids


def test_executions_are_counted_dated_and_paged_back(stage, guest):
    stage.start(fan(1)), stage.wait(2 * DAY)
    for number in range(105):
        stage.start(chain(1)), stage.wait(number % 2)
    first = guest.open(f"/executions?since={to_iso(stage.now - DAY)[:10]}")
    assert "105 executions" in first.text
    assert to_iso(stage.now - 1)[:16].replace("T", " ") in first.text
    second = guest.open(*first.links(rel="next"))
    third = guest.open(*second.links(rel="next"))
    for page, before in ((third, second), (second, first)):
        back = guest.open(*page.links(rel="prev"))
        assert back.links("/executions/") == before.links("/executions/")
        assert bool(back.links(rel="prev")) == (before is second)


def test_an_execution_is_found_by_arn_name_or_as_the_latest(stage, guest):
    head = stage.operations.get(stage.start(chain(1), display_name="Nightly 1/2"))
    stage.wait(1)
    newer = stage.start(fan(1), display_name="Nightly 2/2")
    for typed, id in [
        (f" {head.arn} ", head.id),
        (f'"{head.arn}",', head.id),
        ("nightly 1/2", head.id),
        ("latest", newer),
        ("latest&pipeline=chain", head.id),
    ]:
        assert guest.open(f"/executions?id={typed}").path == f"/executions/{id}?"
    assert len(guest.open("/executions?id=Nightly").links("/executions/")) == 2


def test_a_foreach_of_ten_thousand_reads_no_more_than_a_small_one(stage, guest, monkeypatch):
    backend, fields = stage.committer.store.backend, []
    read = backend.read

    def counting(wanted):
        fields.extend(field for _, names in wanted for field in names)
        return read(wanted)

    def cost(items):
        stage.store(loop(items))
        id = stage.start(loop(items))
        with monkeypatch.context() as patch:
            patch.setattr(backend, "read", counting)
            fields.clear()
            assert f"{items:,} items" in guest.open(f"/executions/{id}").text
            assert len(guest.open(f"/executions/{id}/steps/each").links("/work-")) == 50
        return len(fields)

    assert cost(10_000) == cost(50)


def test_the_failed_children_of_a_foreach_can_be_found(stage, guest):
    id, failed = stage.start(loop(1200)), [*range(5, 60), 1199]
    for index in failed:
        stage.reply(id, f"work-{index}", "Failed")
    [path] = guest.open(f"/executions/{id}/steps/each").links("status=failed")
    found = [each for page in walk(guest, path, "/work-") for each in page]
    assert [int(each.rpartition("-")[2]) for each in found] == failed


def test_a_folded_box_shows_its_worst_step_and_leads_to_its_steps(stage, guest):
    id = stage.start(fan(1000))
    stage.reply(id, "split"), stage.wait(0), stage.reply(id, "part-777", "Failed")
    page = guest.open(f"/executions/{id}")
    assert "Failed · 1 of 1,000" in page.text
    assert len(page.html) < 100_000
    inside = guest.open(page.links("box=")[0])
    assert "Steps 1\N{EN DASH}50 of 1,000" in inside.text
    failed = guest.open(inside.links("status=failed")[0])
    assert failed.links("/part-") == [f"/executions/{id}/steps/part-777"]


def test_a_chain_of_ten_thousand_is_a_small_page(stage, guest):
    page = guest.open(f"/executions/{stage.start(chain(10_000))}?from=9990")
    assert len(page.html) < 100_000
    assert page.links("/s9999")


def test_approvals_are_found_among_many_waiting_steps(stage, guest):
    stage.start(loop(1100))
    stage.wait(1)
    id = stage.start(Pipeline("ask", steps=[ApprovalStep("ok")]))
    assert guest.open("/approvals").links("/steps/") == [f"/executions/{id}/steps/ok"]
    assert "of 1,101" in guest.open("/waiting").text


def test_dead_letters_are_paged_newest_first(stage, guest):
    letters = [DeadLetter(f"m{n}", stage.now + n, f"Reason {n}.", "{") for n in range(25)]
    stage.committer.store.dead_letters.add(letters)
    first = guest.open("/dead-letters")
    assert ("Reason 24." in first.text, "Reason 0." in first.text) == (True, False)
    assert "Reason 0." in guest.open(first.links(rel="next")[0]).text


def test_text_from_definitions_and_replies_stays_text(stage, guest):
    odd = "\"'><blink x=1>{{7*7}}\u202e\ud83d"
    steps = [
        call("a", {odd: odd}, {"out": str}, display_name=odd, description=odd),
        call("b"),
        ApprovalStep(
            "c", {"x": {"uri": odd, "type": odd, "metadata": {odd: odd}}}, description=odd
        ),
    ]
    pipeline = Pipeline("odd", parameters=[ParameterString("P", odd, [odd])], steps=steps)
    stage.store(pipeline, display_name=odd, description=odd, tags={odd: odd})
    id = stage.start(pipeline, display_name=odd, description=odd)
    stage.reply(id, "a", outputs={"out": odd}, sender=odd)
    stage.reply(id, "b", "Failed", reason=odd, error=odd)
    stage.committer.store.dead_letters.add([DeadLetter("m", stage.now, odd, odd)])
    paths = ["/", "/executions", "/approvals", "/dead-letters", "/pipelines/odd"]
    paths += ["/pipelines/odd/start", f"/executions/{id}"]
    for path in [*paths, *(f"/executions/{id}/steps/{name}" for name in "abc")]:
        page = guest.open(path)
        assert "<blink x=1>{{7*7}}\\u202e\\ud83d" in page.text, path
        assert not [tag for tag, found in page.elements if tag == "blink" or "x=1" in found], path


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/executions/nope", 404, "There is no execution 'nope'."),
        ("/executions/ID/steps/eech", 404, "Did you mean 'each'?"),
        ("/executions/ID/steps/work-3", 404, "has no step 'work-3'"),
        ("/executions/ID/steps/each/item.json", 404, "has no item"),
        ("/executions?id=nothing", 404, "0 executions with “nothing” in the id or name"),
        ("/executions/ID/steps/work-01", 404, "has no step"),
        ("/pipelines/lop", 404, "Did you mean 'loop'?"),
        ("/pipelines/loop?version=9", 404, "has no version 9"),
        ("/executions?status=fine", 400, "one of Executing"),
        ("/executions?since=yesterday", 400, "must be a day"),
        ("/executions/ID?from=-1", 400, "must be a whole number"),
        ("/executions/ID/stop", 405, "Method not allowed"),
        ("/static/site.py", 404, "Not found"),
        ("/elsewhere", 404, "Not found"),
    ],
)
def test_a_wrong_address_is_explained(stage, guest, path, status, words):
    page = guest.open(path.replace("ID", stage.start(loop(3))))
    assert (page.status, words in page.text) == (status, True)
    assert "default-src 'none'" in page.response.headers["Content-Security-Policy"]


def test_a_store_that_is_down_is_a_clear_page_until_it_is_back(own_redis):
    stage = Stage(Committer(open_store(own_redis.url), Settings(store_url=own_redis.url)))
    guest, path = Guest(create_app(stage.committer)), f"/executions/{stage.start(chain(1))}"
    own_redis.kill()
    page = guest.open(path)
    assert (page.status, "The store is not answering" in page.text) == (503, True)
    assert [guest.open(each).status for each in ("/healthz", "/metrics")] == [503, 503]
    own_redis.start()
    assert guest.open(path).status == 200


def test_an_execution_that_is_set_aside_says_so_and_is_counted(stage, guest):
    id, store = stage.start(chain(2)), stage.committer.store
    store.backend.write([Write(put=[(keys.execution(id), "step:s0", "{")])])
    store.set_aside.add(id, "The <b>record</b> is damaged.", [], stage.now)
    assert (
        "The <b>record</b> is damaged. Its replies are kept" in guest.open(f"/executions/{id}").text
    )
    assert "callstep_executions_set_aside 1.0" in guest.open("/metrics").html
    assert guest.open("/waiting").status == 200


def test_a_failure_leads_to_its_step_by_the_name_that_the_graph_shows(stage, guest):
    body = [call("work", display_name="Load part")]
    each = ForEachStep("each", [1], for_each_body=body, display_name="All parts")
    id = stage.start(Pipeline("p", steps=[each, call("after", depends_on=[each])]))
    assert "Load part 0" in guest.open("/waiting").text
    assert "after Pending · Waits for All parts." in guest.open(f"/executions/{id}").text
    stage.reply(id, "work-0", "Failed", reason="Step 'other' failed: <i>")
    page = guest.open(f"/executions/{id}")
    assert (
        "Step 'All parts' failed: Step 'Load part 0' failed: Step 'other' failed: <i>" in page.text
    )
    assert ("All parts Failed ·" in page.text, "<i>" in page.html) == (True, False)
    guest.send(guest.open(*page.links("/work-0")).form("/retry"))
    assert stage.operations.get(id).retries == 1


def test_the_wait_before_a_retry_is_not_counted_or_drawn(stage, guest):
    id = stage.scored(None, took=SECOND)
    stage.wait(4 * MINUTE), stage.operations.retry(id), stage.wait(3 * SECOND)
    stage.reply(id, "fit")
    page = guest.open(f"/executions/{id}")
    assert "Took 4 s in all" in page.text
    bars = [
        (it["x"], it["width"]) for _, it in page.elements if it.get("height") == "10" and "x" in it
    ]
    assert bars == [("0%", "25.0%"), ("25.0%", "75.0%")]
    assert guest.open("/executions").text.endswith(" 4 s")


@pytest.mark.parametrize("took", [340, 59 * MINUTE, 23 * HOUR])
def test_a_box_of_the_graph_shows_its_status_and_duration_whole(stage, guest, took):
    id = stage.start(chain(1))
    stage.wait(took), stage.reply(id, "s0")
    assert f">Succeeded · {spoken(took)}<" in guest.open(f"/executions/{id}").html


def test_an_on_failure_step_is_shown_before_and_after_its_turn(stage, guest):
    alert = call("alert", depends_on=[StepDependency("work", TriggerCondition.FAILED)])
    id = stage.start(Pipeline("p", steps=[call("work")], on_failure=[alert, call("log")]))
    page = guest.open(f"/executions/{id}")
    assert "on failure" in page.text
    [link, *_] = page.links("alert")
    assert "Runs if the execution fails." in guest.open(link).text
    stage.reply(id, "work", "Failed", reason="No data.")
    assert "Waits for a reply" in guest.open(link).text
    assert "No data." in guest.open(f"/executions/{id}").text
