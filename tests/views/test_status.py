import base64
import random
import string

import pytest

from callstep import (
    CallbackStep,
    ConditionEquals,
    ConditionStep,
    Pipeline,
    StepRetryPolicy,
)
from callstep.core.executions import Executions
from callstep.handlers import Context
from callstep.messages import ReplyStatus
from callstep.phrases import quoted
from callstep.store.dead_letters import DeadLetter
from callstep.times import DAY, SECOND
from callstep.views.dead_letters import without_tokens
from callstep.views.status import view_execution, view_steps
from tests.cli.support import QUEUE, answer, fan, sales, started


@pytest.fixture
def advance(committer):
    now = [committer.clock()]
    committer.clock = lambda: now[0]
    return lambda span: now.__setitem__(0, now[0] + span)


def whys(committer, id):
    return {step.record.name: step.why for step in view_execution(committer, id).steps}


def test_a_pending_step_names_only_what_it_still_waits_for(committer):
    id = started(committer, sales())
    assert whys(committer, id)["publish"] == "Waits for count, review."
    answer(committer, id, "count", outputs={"rows": 1})
    assert whys(committer, id)["publish"] == "Waits for review."


def test_a_request_is_told_apart_as_unsent_unread_old_or_at_work(committer, advance):
    id, outbox = started(committer, sales()), committer.store.outbox
    advance(5 * SECOND)
    assert "is not sent yet" in whys(committer, id)["count"]
    outbox.finish([it.address for it in outbox.claim(f"sqs:{QUEUE}", 0, 1, 10)])
    assert whys(committer, id)["count"] == "Waits for a reply to its request on queue jobs."
    advance(5 * DAY)
    assert "`callstep resend`" in whys(committer, id)["count"]
    answer(committer, id, "count", ReplyStatus.HEARTBEAT, progress=0.25, message="Page 3.")
    advance(2 * SECOND)
    assert whys(committer, id)["count"] == "At work: 25% done; last heard 2 s ago. Page 3."


def test_a_step_between_attempts_says_when_and_why(committer):
    policies = [StepRetryPolicy(exception_types=["Busy"], interval_seconds=60, max_attempts=3)]
    step = CallbackStep("s", QUEUE, {}, {}, retry_policies=policies)
    id = started(committer, Pipeline("p", steps=[step]))
    answer(committer, id, "s", ReplyStatus.FAILED, reason="No GPU.", error="Busy")
    why = whys(committer, id)["s"]
    assert why.startswith("Tries again in ")
    assert why.endswith("The last attempt failed: No GPU.")


def test_skipped_blocked_and_cached_steps_name_the_cause(committer):
    branch = CallbackStep("s", QUEUE, {}, {})
    gate = ConditionStep("gate", conditions=[ConditionEquals(1, 2)], if_steps=[branch])
    gated = started(committer, Pipeline("p", steps=[gate]))
    assert whys(committer, gated)["s"] == "Condition 'gate' was false."
    first = started(committer, sales())
    answer(committer, first, "count", outputs={"rows": 1})
    answer(committer, first, "review", ReplyStatus.FAILED, reason="No.")
    assert whys(committer, first)["publish"] == "Step 'review' failed."
    assert (
        whys(committer, started(committer, sales()))["count"] == f"Cached from execution {first}."
    )


def test_children_follow_their_foreach_and_can_be_left_out_or_picked(committer):
    id = started(committer, fan(3))
    answer(committer, id, "square-1", outputs={"y": 1})
    assert list(whys(committer, id)) == ["each", "square-0", "square-1", "square-2"]
    [loop] = view_execution(committer, id, children=False).steps
    assert loop.why == "3 items; steps: 1 succeeded, 2 running."
    [child] = view_steps(committer, id, ["square-1"]).steps
    assert (child.index, child.record.outputs) == (1, {"y": 1})


def test_only_real_tokens_are_hidden_in_a_dead_letter(committer):
    token = Executions(committer).token_of(started(committer, sales()), "count")
    letter = DeadLetter("m", 0, f"Bad {token}.", f'{{"token":"{token}","word":"abcdefghij"}}')
    hidden = without_tokens(committer, letter)
    assert (hidden.reason, hidden.body) == (
        "Bad <token>.",
        '{"token":"<token>","word":"abcdefghij"}',
    )


@pytest.mark.parametrize("before", ["\\n", "%22", "\\u0022", "token"])
def test_a_token_is_hidden_also_when_an_escape_runs_into_it(committer, token, before):
    letter = DeadLetter("m", 0, "Not JSON.", f"x{before}{token}%22")
    assert without_tokens(committer, letter).body == f"x{before}<token>%22"


@pytest.fixture
def token(committer):
    """A token that does not begin or end as its padding does, which would be hidden with it."""
    while True:
        token = Executions(committer).token_of(started(committer, sales()), "count")
        if not {token[0], token[-1]} & set("x04n"):
            return token


def shown(committer, body, **options):
    return without_tokens(committer, DeadLetter("m", 0, "Bad.", body), **options).body


@pytest.mark.parametrize("before", ["", "x", "0" * 30, "%", "%4", "\\", "\\u00", "é"])
@pytest.mark.parametrize("after", ["x", "0" * 30, "\\n"])
def test_a_padded_token_is_hidden(committer, token, before, after):
    assert shown(committer, f'"{before}{token}{after}"') == f'"{before}<token>{after}"'


@pytest.mark.parametrize(
    "escape", ["\\u{:04x}", "\\u{:04X}", "\\x{:02x}", "%{:02X}", "%25{:02x}", "&#{};", "&amp;#{};"]
)
@pytest.mark.parametrize("every", [1, 3])
def test_an_escaped_token_is_hidden(committer, token, escape, every):
    spelled = "".join(c if n % every else escape.format(ord(c)) for n, c in enumerate(token))
    assert shown(committer, f'{{"token": "{spelled}"}}') == '{"token": "<token>"}'


@pytest.mark.parametrize("between", [" ", "-", "\n", "\\n", "\\u0000", "%20", "&nbsp;", "&#x20;"])
def test_a_token_with_something_between_its_characters_is_hidden(committer, token, between):
    assert shown(committer, f"({between.join(token)})") == "(<token>)"


def test_a_token_with_a_letter_added_inside_is_hidden(committer, token):
    extra = next(letter for letter in string.ascii_letters if letter not in token)
    assert shown(committer, f"({token[:4]}{extra}{token[4:]})") == "(<token>)"


@pytest.mark.parametrize("before", ["", "x", "xy", "xyz"])
def test_a_token_in_base64_is_hidden(committer, token, before):
    encoded = base64.b64encode(f'{before}"{token}"'.encode()).decode().rstrip("=")
    assert shown(committer, f"({before}{encoded})") == "(<token>)"


def test_a_ticket_that_was_sent_in_place_of_its_token_is_hidden(committer, token):
    assert shown(committer, f'"{Context(token=token).defer()}"') == '"callstep.1.<token>"'


def test_a_token_that_the_reason_quotes_in_part_is_hidden(committer, token):
    letter = DeadLetter("m", 0, f"Not {quoted('. ' * 35 + token)}.", "")
    assert token[:8] in letter.reason
    assert without_tokens(committer, letter).reason == f'Not "{". " * 35}….'


def test_a_long_letter_is_cut_short_but_never_in_mid_token(committer, token):
    assert shown(committer, "." * 3995 + token + "." * 2**20) == "." * 3995 + "<token>…"
    assert shown(committer, "." * 4000 + token) == "." * 4000 + "…"


def test_a_whole_letter_is_searched_to_its_end(committer, token):
    noise = "".join(random.Random(0).choices(string.ascii_letters, k=30_000))
    assert shown(committer, f"{noise}{token}x", whole=True) == f"{noise}<token>x"
