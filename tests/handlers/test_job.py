import asyncio
import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from callstep.errors import DefinitionError, InvalidInput
from callstep.handlers import Context, Handler, Stopped
from callstep.handlers.job import run_inline
from callstep.handlers.router import Router
from tests.handlers.playing import ARN, request

WORK = "https://sqs.us-east-1.amazonaws.com/123456789012/work"
OTHER = "https://sqs.us-east-1.amazonaws.com/123456789012/other"


def named(name, queue=WORK, pipeline=None):
    return Handler(lambda: {"by": name}, name=name, queue=queue, pipeline=pipeline)


def answered(handlers, asked):
    route = Router(handlers).route(WORK, asked)
    return run_inline(route, asked, artifact_root="unused", heartbeat=print)


def test_a_request_goes_to_the_handler_that_it_names_however_the_queue_is_spelled():
    a, b, elsewhere = named("a"), named("b"), named("b", OTHER)
    router = Router([a, b, elsewhere, a])
    assert router.queues == [WORK, OTHER]
    for spelling in (WORK, "http://127.0.0.1:5/1/work/", "arn:aws:sqs:us-east-1:1:work"):
        assert router.find(spelling, request("b", step="a")) is b


def test_a_handler_narrowed_to_a_pipeline_wins_there_only():
    general, narrowed = named("a"), named("a", pipeline="Sales")
    router = Router([general, narrowed])
    assert router.find(WORK, request("a", pipeline="Sales")) is narrowed
    assert router.find(WORK, request("a", pipeline="ads")) is general
    assert router.find(WORK, request()) is narrowed
    assert Router([narrowed]).find(WORK, request("a", pipeline="ads")) is None


def test_only_a_queues_only_handler_takes_a_request_without_the_attribute():
    assert answered([named("a"), named("b", OTHER)], request()).outputs == {"by": "a"}
    assert "must have exactly one" in answered([named("a"), named("b")], request()).reason


def test_a_request_that_nobody_answers_fails_naming_those_loaded():
    reply = answered([named("train")], request("trian"))
    assert (reply.status, reply.error) == ("Failed", "Callstep.NO_HANDLER")
    assert "Loaded for queue 'work': train. Did you mean 'train'?" in reply.reason
    assert f"is on queue {OTHER}" in answered([named("a", OTHER)], request("a")).reason


def test_a_handler_with_no_queue_answers_anywhere_and_a_functions_arn_is_not_polled():
    anywhere, function = named("a", None), named("b", "arn:aws:lambda:us-east-1:1:function:b")
    router = Router([anywhere, function])
    assert (router.queues, router.find(OTHER, request("a"))) == ([], anywhere)


def test_two_handlers_for_one_name_and_plain_functions_are_refused():
    with pytest.raises(DefinitionError, match="Two handlers answer a on queue 'work'"):
        Router([named("a"), named("a")])
    with pytest.raises(DefinitionError, match="is not a handler"):
        Router([named])


def test_an_exception_says_what_and_where_in_the_users_code(run):
    def parse():
        json.loads("{")

    reply = run(parse)
    line = parse.__code__.co_firstlineno + 1
    assert (reply.status, reply.error) == ("Failed", "JSONDecodeError")
    assert reply.reason.startswith(f"test_job.py:{line}, in parse: JSONDecodeError: Expecting")


def test_a_failure_carries_its_traceback_with_its_causes(run):
    def load():
        try:
            {}["price"]
        except KeyError as error:
            raise ValueError("no price") from error

    trace = run(load).traceback
    assert trace.index("KeyError: 'price'") < trace.index("ValueError: no price")


def test_a_traceback_begins_in_the_handler(run):
    def plain():
        json.loads("{")

    async def awaited():
        plain()

    for function in (plain, awaited):
        heading, first, *rest = run(function).traceback.splitlines()
        assert heading == "Traceback (most recent call last):"
        assert first.endswith(f", in {function.__name__}")
        assert any("decoder.py" in line for line in rest)


def test_an_enormous_message_is_cut_and_keeps_its_place(run):
    def fail():
        raise ValueError("\ud800" * 2_000_000)

    reply = run(fail)
    assert len(reply.body()) < 200_000
    assert "in fail: ValueError" in reply.reason
    assert "characters left out" in reply.traceback


def test_a_token_in_an_exception_reaches_neither_the_log_nor_the_reason(run, caplog):
    def fail(context):
        raise ValueError(f"no job {context.token}")

    reply = run(fail)
    assert "Traceback" in caplog.text
    assert reply.token not in reply.reason + reply.traceback + caplog.text


def test_a_ticket_in_a_failed_command_reaches_neither_the_log_nor_the_reason(run, caplog):
    def launch(context):
        subprocess.run(["false", context.defer()], check=True)

    assert "Command '['false', '<ticket>']' returned" in run(launch).reason
    assert "callstep.1." not in caplog.text
    assert caplog.text.count("<ticket>") == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (lambda context: f"job {context.defer()} began", "job <ticket> began"),
        (lambda context: f"job {context.defer()[:40]}...", "job <ticket>..."),
        (lambda context: f"...{context.defer()[20:]} began", "...<ticket> began"),
        (lambda context: f"...{context.defer()[35:]} began", "...<ticket> began"),
        (lambda context: "." * 7960 + context.defer(), ".<ticket>…"),
        (lambda context: f"job {Context(token='someOther1').defer()} began", "job <ticket> began"),
        (lambda context: f"job {context.token} began", "job <token> began"),
        (lambda context: "." * 7990 + context.token + "...", ".<token>…"),
    ],
)
def test_a_ticket_or_token_is_masked_wherever_the_text_was_cut(text, expected, caplog):
    def launch(context):
        context.heartbeat(message=text(context))
        raise ValueError(text(context))

    beats = []
    reply = run_inline(Handler(launch), request(), artifact_root="unused", heartbeat=beats.append)
    assert beats[-1].message.endswith(expected)
    assert reply.reason.endswith(expected)
    assert expected in caplog.text


def test_exiting_fails_the_step_and_not_the_process(run):
    async def leave():
        sys.exit(3)

    assert run(lambda: sys.exit(2)).reason.endswith("SystemExit: 2")
    assert [run(leave).error, run(leave).error] == ["SystemExit"] * 2


def test_raising_stopped_answers_stopped(run):
    def give_up():
        raise Stopped

    assert run(give_up).status == "Stopped"


def test_async_handlers_share_one_loop_also_when_called_from_another(run):
    async def loop_id():
        await asyncio.sleep(0)
        return {"id": id(asyncio.get_running_loop())}

    async def notebook():
        return run(loop_id)

    assert run(loop_id).outputs["id"] == asyncio.run(notebook()).outputs["id"]


def test_a_task_groups_failure_names_its_members(run):
    async def fail():
        raise OSError("disk full")

    async def gather():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    assert "OSError: disk full" in run(gather).reason


def test_the_context_describes_the_request_and_its_folder_ends_with_it():
    seen = []
    handler = Handler(lambda context: seen.extend([context, context.directory]), name="f")
    asked = request("f", step="f-3", attempt=2, deadline="2027-01-05T10:00:00.000Z")
    run_inline(handler, asked, artifact_root="unused", heartbeat=print)
    context, directory = seen
    assert (context.token, context.execution_arn) == (asked.token, ARN)
    assert (context.pipeline, context.step, context.attempt) == ("sales", "f-3", 2)
    assert context.deadline == datetime(2027, 1, 5, 10, tzinfo=UTC)
    assert not directory.exists()
    assert asked.token not in repr(context)


def test_a_tight_loop_of_heartbeats_reports_few_and_the_last():
    def spin(context):
        for turn in range(1, 20_001):
            context.heartbeat(progress=turn / 20_000)

    beats, asked = [], request("spin", start_seconds=5)
    run_inline(Handler(spin), asked, artifact_root="unused", heartbeat=beats.append)
    assert (beats[0].progress, beats[-1].progress) == (None, 1)
    assert len(beats) < 100


def test_a_context_for_a_unit_test_records_what_the_handler_said():
    context = Context(step="train")
    context.heartbeat(1.0000001, "done")
    assert (context.progress, context.message, context.deferred) == (1, "done", False)
    assert list(context.directory.iterdir()) == []
    context.heartbeat(float("nan"))
    assert (context.progress, context.message) == (None, "done")
    with pytest.raises(InvalidInput, match="number from 0 to 1"):
        context.heartbeat("half way")
