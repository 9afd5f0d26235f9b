import json
import os
import subprocess
import sys
from typing import NamedTuple
from unittest.mock import patch

import boto3
import pytest
from botocore.exceptions import ClientError, ParamValidationError
from moto import mock_aws
from moto.sqs.responses import SQSResponse

from callstep import ApprovalStep, CeleryStep, Client, Conflict, Pipeline, WaitTimeout
from callstep.handlers import Context, Stopped, handler, send_reply
from callstep.testing import Kit
from tests.support.scenes import QUEUE, call, out


class Doubled(NamedTuple):
    n: int


@handler(queue=QUEUE)
def double(n: int) -> Doubled:
    return Doubled(2 * n)


def started(*steps):
    pipeline = Pipeline("p", steps=steps)
    pipeline.upsert()
    return pipeline.start()


@pytest.fixture
def kit():
    with Kit() as kit:
        boto3.client("sqs").create_queue(QueueName="work")
        yield kit


@pytest.mark.parametrize("reply_queue", [True, False])
def test_handlers_run_inside_mock_aws_when_the_test_drains(reply_queue):
    first = double.step("first", {"n": 1}, heartbeat_timeout="PT1M")
    task = CeleryStep("task", "double", {"n": out(first, "n")}, {"n": int})
    with mock_aws(), Kit([double], reply_queue=reply_queue) as kit:
        execution = started(first, task)
        assert execution.status == "Executing"
        kit.drain()
        assert execution.outputs("task") == {"n": 4}


def test_a_boto3_client_from_before_the_kit_reaches_the_engine_with_aws_error_codes():
    sagemaker = boto3.client("sagemaker")
    succeed = sagemaker.send_pipeline_execution_step_success
    with Kit() as kit:
        boto3.client("sqs").create_queue(QueueName="work")
        execution = started(call("a", outputs={"n": int}))
        [token] = (body["token"] for body in kit.receive(QUEUE))
        with pytest.raises(ParamValidationError):
            succeed(CallbackToken=token, OutputParameters=[{"Name": "n", "Value": 1}])
        with pytest.raises(sagemaker.exceptions.ResourceNotFound):
            succeed(CallbackToken="0123456789")
        with pytest.raises(ClientError, match="ValidationException"):
            succeed(CallbackToken="far-too-long-for-a-token")
        for _ in range(2):
            answer = succeed(CallbackToken=token, OutputParameters=[{"Name": "n", "Value": "1"}])
            assert answer["PipelineExecutionArn"] == execution.arn
        with pytest.raises(sagemaker.exceptions.ConflictException):
            sagemaker.send_pipeline_execution_step_failure(CallbackToken=token)
        assert execution.outputs("a") == {"n": 1}


def test_replies_on_the_queue_count_from_the_virtual_time_at_which_they_were_sent(kit):
    execution = started(call("a", heartbeat_timeout="PT1M"))
    [request] = kit.receive(QUEUE)
    kit.advance("P1D")
    beat = json.dumps({"token": request["token"], "status": "Heartbeat"})
    boto3.client("sqs").send_message(QueueUrl=kit.reply_queue_url, MessageBody=beat)
    kit.advance("PT59S")
    assert execution.status == "Executing"
    kit.advance("PT1S")
    assert [body["status"] for body in kit.receive(QUEUE)] == ["Stopping"]
    assert "no further heartbeat" in kit.result(execution)["a"].reason


def test_wait_drains_and_says_so_when_the_execution_cannot_end(kit):
    execution = started(ApprovalStep("sign-off"))
    with pytest.raises(WaitTimeout, match="it waits at sign-off"):
        execution.wait()
    send_reply(kit.token(execution, "sign-off"))
    execution.wait()
    assert [each.id for each in Client().executions(status="Succeeded")] == [execution.id]


def test_a_deferred_reply_can_be_sent_later():
    tickets = []

    @handler()
    def submit(context: Context) -> None:
        tickets.append(context.defer())

    with Kit([submit]) as kit:
        execution = started(submit.step(sqs_queue_url=f"{QUEUE}.fifo", outputs={"n": int}))
        kit.advance("P2D")
        send_reply(tickets[0], outputs={"n": 3})
        assert kit.result(execution)["submit"].outputs == {"n": 3}


def test_a_task_with_no_stand_in_fails_its_step(kit):
    assert '@handler(name="app.add")' in kit.result(started(CeleryStep("t", "app.add"))).reason


def test_it_leaves_the_process_as_it_found_it():
    def state():
        return dict(os.environ), boto3.client("sqs")._make_api_call.__func__

    before = state()
    with Kit() as kit:
        assert state() != before
    assert state() == before
    with pytest.raises(Conflict, match="only inside its block"):
        kit.drain()


def test_the_fixtures_work_in_a_users_project(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["callstep.testing.plugin"]')
    (tmp_path / "test_flow.py").write_text(f"""
import pytest
from callstep import Pipeline
from callstep.handlers import handler

@handler(queue="{QUEUE}", outputs={{"n": int}})
def one():
    return {{"n": 1}}

@pytest.fixture
def callstep_handlers():
    return [one]

@pytest.mark.parametrize("fixture", ["callstep_embedded", "callstep_kit"])
def test_flow(fixture, request):
    request.getfixturevalue(fixture)
    pipeline = Pipeline("p", steps=[one.step()])
    pipeline.upsert()
    execution = pipeline.start()
    execution.wait(timeout=120)
    assert execution.outputs("one") == {{"n": 1}}
""")
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'tmp'}"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in ran.stdout, ran.stdout


def test_a_handler_that_stops_by_itself_is_no_success_over_http():
    @handler(queue=QUEUE)
    def give_up() -> None:
        raise Stopped

    with Kit([give_up], reply_queue=False) as kit:
        (pipeline := Pipeline("p", steps=[give_up.step()])).upsert()
        assert kit.result(pipeline.start()).status == "Failed"


def test_a_steps_messages_do_not_go_through_motos_http_layer():
    """That layer would be two thirds of the time of a test that runs a year of executions."""
    with Kit([double]) as kit, patch.object(SQSResponse, "call_action") as through_http:
        execution = started(double.step(inputs={"n": 4}))
        assert kit.result(execution)["double"].outputs == {"n": 8}
    through_http.assert_not_called()


def test_a_queue_that_the_test_did_not_create_fails_its_step():
    with Kit() as kit:
        reason = kit.result(started(call("a")))["a"].reason
    assert "NonExistentQueue" in reason
