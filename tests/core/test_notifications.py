"""Which events are published, and what they say."""

import json
import re

import boto3
import pytest

from callstep import (
    ApprovalStep,
    CallbackStep,
    FailStep,
    ForEachStep,
    Pipeline,
    StepRetryPolicy,
    WaitStep,
)
from callstep.core.notifications import as_chat_text
from callstep.testing import Failure, Kit, run_pipeline

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/work"


def changes(events):
    return [
        (it["stepName"], it["previousStepStatus"], it["currentStepStatus"])
        if "stepName" in it
        else (it.get("previousPipelineExecutionStatus"), it["currentPipelineExecutionStatus"])
        for it in (event["detail"] for event in events)
    ]


def changes_of(execution, kit):
    return changes([event for event in kit.events if execution.arn in event["resources"]])


def one_step(**options):
    return Pipeline("nightly", steps=[CallbackStep("train", QUEUE, {}, {}, **options)])


def test_a_failure_is_told_in_the_shape_of_sagemakers_events():
    result = run_pipeline(one_step(), replies={"train": Failure("No GPU.", after="90s")})
    started, step, ended = result.events
    pipeline, execution = ended["resources"]
    id = execution.rpartition("/")[2]
    page = f"http://localhost:8080/executions/{id}"
    text = f"Pipeline `nightly`: execution {id} failed after 1 min 30 s: "
    text += f"`Step 'train' failed: No GPU.` {page}"
    assert ended == {
        "version": "0",
        "id": ended["id"],
        "detail-type": "SageMaker Model Building Pipeline Execution Status Change",
        "source": "callstep",
        "account": "123456789012",
        "time": ended["time"],
        "region": "us-east-1",
        "resources": ["arn:aws:sagemaker:us-east-1:123456789012:pipeline/nightly", execution],
        "detail": {
            "pipelineName": "nightly",
            "pipelineArn": pipeline,
            "pipelineExecutionArn": execution,
            "currentPipelineExecutionStatus": "Failed",
            "previousPipelineExecutionStatus": "Executing",
            "executionStartTime": started["time"],
            "executionEndTime": ended["time"],
            "failureReason": "Step 'train' failed: No GPU.",
            "eventId": ended["id"],
            "text": text,
            "url": page,
        },
        "text": text,
    }
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", ended["time"])
    assert step["detail-type"] == "SageMaker Model Building Pipeline Execution Step Status Change"
    told = {key: step["detail"][key] for key in ("stepType", "failureReason", "stepEndTime", "url")}
    assert told == {
        "stepType": "Callback",
        "failureReason": "No GPU.",
        "stepEndTime": ended["time"],
        "url": f"{page}/steps/train",
    }
    assert len({event["id"] for event in result.events}) == 3


def test_every_status_is_told_even_when_one_commit_passes_through_two():
    pipeline = Pipeline("p", steps=[ApprovalStep("sign")])
    with Kit() as kit:
        pipeline.upsert()
        execution = pipeline.start()
        execution.stop()
        execution.retry()
        token = kit.token(execution, "sign")
        waiting = ("sign", "Starting", "Executing")
        assert changes(kit.events) == [
            (None, "Executing"),
            waiting,
            ("Executing", "Stopping"),
            ("Stopping", "Stopped"),
            ("Stopped", "Executing"),
            waiting,
        ]
        assert "waits for an approval" in kit.events[-1]["text"]
        assert token not in json.dumps(kit.events)


def test_a_start_that_queues_is_told_when_its_turn_comes():
    pipeline = Pipeline("p", steps=[WaitStep("work", "1h")], max_active_executions=1)
    with Kit() as kit:
        pipeline.upsert()
        first, second, third = (pipeline.start() for _ in range(3))
        third.stop()
        kit.advance("90min")
        began, stopped = (None, "Executing"), ("Executing", "Stopped")
        assert [changes_of(it, kit) for it in (first, second, third)] == [
            [began, ("Executing", "Succeeded")],
            [began],
            [stopped],
        ]
        assert f"execution {second.id} started. " in kit.events[-1]["text"]


def test_a_retry_that_queues_is_told_with_the_status_that_it_left():
    pipeline = Pipeline("p", steps=[FailStep("no", "Never.")], max_active_executions=1)
    with Kit() as kit:
        pipeline.upsert()
        (execution := pipeline.start()).stop()
        for _ in range(2):
            execution.retry()
            kit.drain()
        begins = [it for it in changes(kit.events) if it[1] == "Executing"]
        assert begins == [("Stopped", "Executing"), ("Failed", "Executing")]
        assert "was retried. " in kit.events[-3]["text"]


def test_an_execution_that_ends_as_it_starts_tells_both():
    result = run_pipeline(Pipeline("p", steps=[FailStep("no", error_message="Never.")]))
    expected = [(None, "Executing"), ("no", "Starting", "Failed"), ("Executing", "Failed")]
    assert changes(result.events) == expected


def test_an_attempt_that_is_retried_is_no_failed_step():
    pipeline = one_step(retry_policies=[StepRetryPolicy(["Busy"])])
    result = run_pipeline(pipeline, replies={"train": [Failure("Once.", error="Busy"), {}]})
    assert changes(result.events) == [(None, "Executing"), ("Executing", "Succeeded")]


@pytest.mark.parametrize("at_once", [1, 7, None])
def test_a_foreach_tells_of_ten_failed_children_and_then_of_itself(at_once):
    items = 30 if at_once else 1200
    fit = CallbackStep("fit", QUEUE, {}, {})
    sweep = ForEachStep("sweep", list(range(items)), at_once, [fit])
    result = run_pipeline(Pipeline("p", steps=[sweep]), replies={"fit": Failure("Diverged.")})
    *children, whole = [it["detail"] for it in result.events if "stepName" in it["detail"]]
    assert len(children) == 10
    assert whole["stepName"] == "sweep"
    assert f"{items - 1:,} more failed" in whole["failureReason"]


def test_tokens_and_tickets_in_a_reason_are_masked():
    pipeline = Pipeline("p", steps=[*one_step().steps, ApprovalStep("sign")])
    with Kit() as kit:
        pipeline.upsert()
        execution = pipeline.start()
        own, other = (kit.token(execution, step) for step in ("train", "sign"))
        reason = f"Unexpected:\n{own}, a%20{other} and callstep.1.WyJzZWNyZXQiXQ"
        boto3.client("sagemaker").send_pipeline_execution_step_failure(
            CallbackToken=own, FailureReason=reason
        )
        failed = kit.events[-1]
    assert failed["detail"]["failureReason"] == "Unexpected:\n[token], a%20[token] and <ticket>"
    assert not any(secret in json.dumps(failed) for secret in (own, other, "JzZWNyZXQ"))


@pytest.mark.parametrize(
    "text",
    [
        "<!channel> <@U024BE7LH> <#C024BE7LR>",
        "@here @everyone",
        "<https://example.com|the logs>",
        "` [the logs](https://example.com) `",
        "see www.example.com\n# or mailto:a@example.com",
        "ends with \\",
    ],
)
def test_users_text_holds_no_mention_link_or_markup_in_chat(text):
    quoted = as_chat_text(text)
    assert re.fullmatch(r"`[^`\n<>]*[^\\]`", quoted)
    assert not re.search(r"@\w|://|:\w|\w\.[a-z]|\]\(", quoted)
    assert re.findall(r"\w+", quoted) == re.findall(r"\w+", text)


def test_numbers_and_sentences_stay_as_they_are_in_chat():
    assert as_chat_text("AUC: 0.71. Too low.") == "`AUC: 0.71. Too low.`"
