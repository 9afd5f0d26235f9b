import re

import attrs
import pytest

from callstep import ApprovalStep, Pipeline
from callstep.api.access import Access, Keys, Role
from callstep.handlers import Context
from callstep.server import create_app
from callstep.store.dead_letters import DeadLetter
from callstep.web.sessions import SESSION_LENGTH
from tests.web.scenes import chain
from tests.web.visiting import SECRET, Guest, with_keys

ANSWER = {"decision": "approve", "value-0": "25", "value-1": "true"}


@pytest.fixture
def app(stage):
    return create_app(stage.committer, with_keys())


@pytest.fixture
def holder_of(app):
    def holder_of(key):
        guest = Guest(app)
        guest.sign_in(key)
        return guest

    return holder_of


def addresses(app, method, id):
    """Of every page, so that a new one is covered too."""
    for rule in app.url_map.iter_rules():
        if rule.endpoint.startswith("pages.") and method in rule.methods:
            name = "sign-off" if "steps" in rule.rule else "ranker"
            yield rule.endpoint[6:], rule.rule.replace("<id>", id).replace("<name>", name)


def csrf_of(guest):
    return guest.open("/sign-in").form("sign-in")[1]["csrf"]


@pytest.mark.parametrize("key", [None, "dana"])
def test_without_a_key_that_reads_no_page_tells_anything(stage, app, holder_of, key):
    guest, id = holder_of(key) if key else Guest(app), stage.trained()
    for page, path in addresses(app, "GET", id):
        seen = guest.open(path)
        assert (
            seen.status != 200
            or page == "healthz"
            or "Sign in" in seen.text
            or "Token" in seen.text
        )
        assert "s3://" not in seen.html


@pytest.mark.parametrize("key", [None, "viewer", "dana"])
def test_only_an_admin_changes_executions(stage, app, holder_of, key):
    guest, id = holder_of(key) if key else Guest(app), stage.trained()
    before = stage.operations.read(id, None)
    for page, path in addresses(app, "POST", id):
        if page not in ("sign_out", "check_key"):
            assert guest.send((path, {"csrf": csrf_of(guest)}), ANSWER).status in (403, 404)
    assert stage.operations.read(id, None) == before
    assert stage.committer.store.executions.count() == 1


def test_a_reader_sees_everything_but_tokens_and_tickets(stage, app, holder_of):
    id, reader, admin = stage.trained(), holder_of("viewer"), holder_of("root")
    token = stage.operations.token_of(id, "sign-off")
    letter = DeadLetter("m", stage.now, "Bad.", f'{{"token": "{token}x"')
    stage.committer.store.dead_letters.add([letter])
    for _, path in addresses(app, "GET", id):
        html = reader.open(path).html
        assert token not in html
        assert "ticket" not in html
    assert "s3://models/ranker/7" in reader.open(f"/executions/{id}/steps/sign-off").text
    assert token in admin.open("/dead-letters").text
    [shared] = admin.open(f"/executions/{id}/steps/sign-off").links("ticket=")
    assert reader.send((shared, {"csrf": csrf_of(reader)}), ANSWER).status == 403


def test_a_reader_sees_no_token_that_a_heartbeat_repeats(stage, holder_of):
    id = stage.start(chain(1))
    token = stage.operations.token_of(id, "s0")
    stage.reply(id, "s0", "Heartbeat", message=f"Job {token}, {Context(token=token).defer()}.")
    assert "Job <token>, <ticket>." in holder_of("viewer").open(f"/executions/{id}/steps/s0").text


def test_a_reply_key_answers_by_a_shared_link_and_is_recorded(stage, app, holder_of):
    id, dana = stage.trained(), Guest(app)
    [shared] = holder_of("root").open(f"/executions/{id}/steps/sign-off").links("ticket=")
    assert stage.operations.token_of(id, "sign-off") not in shared
    page = dana.sign_in("dana", at=shared)
    assert "May this model serve live traffic?" in page.text
    page = dana.send(page.form("/answer"), ANSWER | {"value-0": "many"})
    assert (page.status, "must be of type Integer" in page.text) == (400, True)
    page = dana.send(page.form("/answer"), ANSWER | {"reason": "Biased."})
    assert (page.status, "Clear the reason" in page.text) == (400, True)
    page = dana.send(page.form("/answer"), ANSWER | {"reason": "", "name": "somebody else"})
    assert "Answered by dana" in page.text
    assert stage.step(id, "sign-off").attempts[0].sender == "dana"


def test_a_reply_key_answers_with_a_token(stage, holder_of):
    id, dana = stage.start(chain(1)), holder_of("dana")
    form = dana.open("/").form("/answer")
    assert dana.send(form, {"token": "abcdefghij"}).status == 404
    page = dana.send(form, {"token": f" {stage.operations.token_of(id, 's0')}\n"})
    dana.send(page.form("/answer"), {"decision": "approve"})
    assert stage.operations.get(id).status == "Succeeded"


def test_signing_in_leads_on_to_the_page_that_was_wanted(app):
    page = Guest(app).sign_in("viewer", at="/executions?status=Failed")
    assert page.path == "/executions?status=Failed"


@pytest.mark.parametrize("wanted", ["//example.com", "https://example.com", "/%5Cexample.com"])
def test_signing_in_never_leads_to_another_site(app, wanted):
    assert Guest(app).sign_in("viewer", at=f"/sign-in?next={wanted}").path == "/?"


def test_wrong_secrets_are_refused_and_then_slowed_down(app, caplog):
    guest = Guest(app)
    statuses = [guest.sign_in("root", "not-the-secret").status for _ in range(40)]
    assert (statuses[0], 429 in statuses) == (403, True)
    assert "not-the-secret" not in caplog.text


def test_a_session_holds_at_another_server_until_its_key_is_removed_or_changed(stage, holder_of):
    cookie = holder_of("root").client.get_cookie("callstep_session")
    assert (cookie.http_only, cookie.same_site, SECRET in cookie.value) == (True, "Lax", False)

    def opened(access, value=cookie.value):
        guest = Guest(create_app(stage.committer, access))
        guest.client.set_cookie(cookie.key, value)
        return guest.open("/executions").text

    renewed = attrs.evolve(with_keys().keys.get("root"), secret="another-long-secret")
    assert "root · admin" in opened(with_keys())
    assert "root · read" in opened(with_keys(root=Role.READ))
    assert "Sign in" in opened(with_keys(viewer=Role.READ))
    assert "Sign in" in opened(Access(keys=Keys([renewed])))
    for damaged in ("", "1:root", "2" + cookie.value[1:], cookie.value.replace("root", "viewer")):
        assert "Sign in" in opened(with_keys(), damaged)
    stage.wait(SESSION_LENGTH)
    assert "Sign in" in opened(with_keys())


def test_the_cookie_is_secure_behind_a_tls_proxy(app):
    guest, typed = Guest(app), {"key": "root", "secret": f"{SECRET}-root"}
    guest.send(guest.open("/").form("sign-in"), typed, headers={"Origin": "https://localhost"})
    assert guest.client.get_cookie("callstep_session").secure


def test_signing_out_ends_the_session(holder_of):
    guest = holder_of("root")
    guest.send(guest.open("/").form("sign-out"))
    assert guest.open("/executions").path.startswith("/sign-in")


@pytest.mark.parametrize("keys", [True, False])
def test_a_form_needs_its_own_visitors_csrf_token(stage, guest, holder_of, keys):
    ours, theirs = (
        (holder_of("root"), holder_of("root")) if keys else (guest, Guest(guest.client.application))
    )
    path = f"/executions/{(id := stage.start(chain(1)))}"
    form = ours.open(path).form("/stop")
    assert ours.send(form, {"csrf": ""}).status == 403
    assert ours.send(theirs.open(path).form("/stop")).status == 403
    assert ours.send(form, headers={"Sec-Fetch-Site": "cross-site"}).status == 403
    assert stage.operations.get(id).status == "Executing"
    assert ours.send(form).status == 200


def test_a_shared_link_has_an_address_to_copy_and_shows_the_inputs_whole(stage, holder_of):
    inputs = {"diff": "x" * 9000 + " and the end", **{f"n{n}": n for n in range(201)}}
    id = stage.start(Pipeline("p", steps=[ApprovalStep("ok", inputs)]))
    text = holder_of("root").open(f"/executions/{id}/steps/ok").text
    text = holder_of("dana").open(re.search(r"http://localhost/\S+", text)[0]).text
    assert (inputs["diff"] in text, "n200 200" in text) == (True, True)


def test_signing_in_from_a_second_tab_works(app):
    guest = Guest(app)
    form = guest.open("/executions").form("sign-in")
    guest.sign_in("viewer")
    page = guest.send(form, {"key": "root", "secret": f"{SECRET}-root"})
    assert (page.path, "root · admin" in page.text) == ("/executions?", True)


@pytest.mark.parametrize("in_another_tab", [False, True])
@pytest.mark.parametrize(
    ("path", "action", "typed"),
    [
        ("/executions/ID/steps/sign-off", "/answer", ANSWER),
        ("/pipelines/ranker/start", "/start", {}),
    ],
)
def test_what_was_typed_comes_back_after_signing_in_again_and_is_not_sent(
    stage, holder_of, in_another_tab, path, action, typed
):
    id, guest, text = stage.trained(), holder_of("root"), {"value-0": "33"}
    form = guest.open(path.replace("ID", id)).form(action)
    stage.wait(SESSION_LENGTH)
    before = stage.operations.read(id, None), stage.committer.store.executions.count()
    if in_another_tab:
        guest.sign_in("root")
    page = guest.send(form, typed | text)
    for secret in () if in_another_tab else ("mistyped", f"{SECRET}-root"):
        page = guest.send(page.form("sign-in"), {"key": "root", "secret": secret})
    assert page.form(action)[1].items() >= text.items()
    assert SECRET not in page.html
    assert (stage.operations.read(id, None), stage.committer.store.executions.count()) == before
    assert guest.send(page.form(action), typed | text).status == 200


def test_a_form_from_elsewhere_is_not_kept_through_signing_in(stage, app, holder_of):
    form = holder_of("root").open(f"/executions/{stage.trained()}/steps/sign-off").form("/answer")
    page = Guest(app).send(form, ANSWER)
    assert (page.status, page.forms) == (403, [])
