import pytest

from callstep import CallbackStep, ForEachStep, Pipeline
from callstep.core.executions import Executions
from callstep.messages import ReplyStatus
from tests.cli.support import QUEUE, answer, callstep, data, fan, sales, started


def words(result):
    return " ".join(result.stdout.split())


def test_an_execution_shows_its_parameters_outputs_and_what_each_step_waits_for(installed):
    id = started(installed, sales(), Limit=3)
    answer(installed, id, "count", outputs={"rows": "7"})
    shown = words(callstep("show", id))
    for part in ("Limit Integer 3", "rows=7", "Waits for a person", "Pending Waits for review."):
        assert part in shown


def test_a_step_points_to_its_log_only_if_it_has_one(installed):
    id = started(installed, sales())
    assert "callstep logs" not in words(callstep("show", id, "count"))
    answer(installed, id, "count", ReplyStatus.HEARTBEAT, delivery="first", log="reading\n")
    assert f"Its log: callstep logs {id} count" in words(callstep("show", id, "count"))


def test_a_step_points_to_the_log_of_an_earlier_attempt(installed):
    id = started(installed, sales())
    answer(installed, id, "count", ReplyStatus.FAILED, reason="No disk.", traceback="OSError\n")
    Executions(installed).retry(id)
    assert f"callstep logs {id} count --attempt 1" in words(callstep("show", id, "count"))
    assert "has no log. Try --attempt 1." in callstep("logs", id, "count").output


def test_a_step_shows_arguments_progress_attempts_and_history(installed):
    id = started(installed, sales(), Limit=3)
    answer(installed, id, "count", ReplyStatus.FAILED, reason="No disk.", error="OSError")
    Executions(installed).retry(id)
    answer(installed, id, "count", ReplyStatus.HEARTBEAT, progress=0.4, message="page 2")
    shown = words(callstep("show", id, "count"))
    for part in ("limit 3", "rows Integer -", "error OSError; No disk.", "40% done; page 2"):
        assert part in shown
    assert "cache-miss No earlier success is in the cache." in shown
    attempts = data("show", f"{id}/count")["attempts"]
    assert [(it["outcome"], it["progress"]) for it in attempts] == [("Failed", None), (None, 0.4)]


@pytest.mark.parametrize("flags", [[], ["count"], ["--json"], ["count", "--json"], ["--all"]])
def test_no_view_gives_a_token_away(installed, flags):
    id = started(installed, sales())
    assert Executions(installed).token_of(id, "count") not in callstep("show", id, *flags).output


def test_a_reason_cannot_steer_the_terminal_or_pass_for_a_row(installed):
    id = started(installed, sales())
    answer(installed, id, "count", ReplyStatus.FAILED, reason="\x1b]0;x\x07\npublish  Succeeded")
    for view in (["show", id], ["show", id, "count"], ["list"]):
        shown = callstep(*view).stdout
        assert "\x1b" not in shown
        assert "\npublish" not in shown
        assert "\n  publish  Succeeded" not in shown


def test_a_small_foreach_lists_its_children(installed):
    assert list(data("show", started(installed, fan(2)))["steps"]) == [
        "each",
        "square-0",
        "square-1",
    ]


def test_a_large_foreach_is_folded_and_its_own_view_puts_failures_first(installed):
    id = started(installed, fan(60))
    answer(installed, id, "square-44", ReplyStatus.FAILED, reason="Odd.")
    assert list(data("show", id)["steps"]) == ["each"]
    assert len(data("show", id, "--all")["steps"]) == 61
    children = data("show", id, "each")["children"]
    assert (len(children), children[0]["name"]) == (20, "square-44")
    assert "and 40 more" in callstep("show", id, "each").stdout


def test_a_mistaken_name_is_met_with_the_right_one(installed):
    id = started(installed, fan(2))
    for target, message in {
        id[:-1]: f"Did you mean '{id}'?",
        "fan": "`callstep list fan`",
        f"{id}/eech": "Did you mean 'each'?",
        f"{id}/square": "such as 'square-0'",
        f"{id}/square-2": "has 2 items",
    }.items():
        assert message in callstep("show", target, code=1).stderr


def test_following_exits_as_the_execution_ended(installed):
    id, stopped = started(installed, fan(1)), started(installed, fan(1))
    answer(installed, id, "square-0", outputs={"y": 0})
    Executions(installed).stop(stopped)
    assert "Succeeded after" in callstep("show", id, "--follow").stdout
    assert "Stopped after" in callstep("show", stopped, "--follow", code=1).stdout


def test_a_foreach_child_shows_its_item_and_each_row_a_short_form(installed):
    long = f"s3://lake/{'deep/' * 30}part-7.csv"
    body = [CallbackStep("load", QUEUE, {}, {})]
    loop = ForEachStep("each", [{"day": 3}, long], for_each_body=body)
    id = started(installed, Pipeline("p", steps=[loop]))
    assert f'Item "{long}" ' in words(callstep("show", id, "load-1"))
    for shown in (words(callstep("show", id)), words(callstep("show", id, "each"))):
        assert ('[{"day": 3}]' in shown, "part-7.csv]" in shown, long in shown) == (
            True,
            True,
            False,
        )
    assert data("show", id, "load-0")["item"] == {"day": 3}
    assert data("show", id)["steps"]["load-1"]["item"] == long


def test_an_id_is_found_with_the_quotes_that_it_was_copied_with(installed):
    head = Executions(installed).get(started(installed, sales()))
    assert data("show", f'"{head.id}",')["id"] == head.id
