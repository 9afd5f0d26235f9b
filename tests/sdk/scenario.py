"""A user's code for the SageMaker SDK, v2 or v3. It knows nothing of Callstep."""

import os
import time
from importlib.metadata import version

from botocore.exceptions import ClientError, WaiterError

if version("sagemaker").startswith("2."):
    from sagemaker.workflow.callback_step import (
        CallbackOutput,
        CallbackOutputTypeEnum,
        CallbackStep,
    )
    from sagemaker.workflow.condition_step import ConditionStep
    from sagemaker.workflow.conditions import ConditionGreaterThan
    from sagemaker.workflow.parameters import ParameterString
    from sagemaker.workflow.pipeline import Pipeline
    from sagemaker.workflow.triggers import PipelineSchedule
else:
    from sagemaker.core.workflow.conditions import ConditionGreaterThan
    from sagemaker.core.workflow.parameters import ParameterString
    from sagemaker.mlops.workflow.callback_step import (
        CallbackOutput,
        CallbackOutputTypeEnum,
        CallbackStep,
    )
    from sagemaker.mlops.workflow.condition_step import ConditionStep
    from sagemaker.mlops.workflow.pipeline import Pipeline
    from sagemaker.mlops.workflow.triggers import PipelineSchedule

ROLE = "arn:aws:iam::111122223333:role/of-the-real-account"
QUEUE = os.environ["QUEUE_URL"]


def callback(name, **inputs):
    return CallbackStep(
        name, QUEUE, inputs, [CallbackOutput("rows", CallbackOutputTypeEnum.Integer)]
    )


def statuses(execution):
    return [(step["StepName"], step["StepStatus"]) for step in execution.list_steps()]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


source = ParameterString("Source", default_value="sales.csv")
count = callback("count", source=source)
rows = count.properties.Outputs["rows"]
enough = ConditionStep(
    "enough",
    conditions=[ConditionGreaterThan(rows, 1000)],
    if_steps=[callback("report", rows=rows)],
)
pipeline = Pipeline("sales", parameters=[source], steps=[count, enough])

pipeline.upsert(role_arn=ROLE, tags=[{"Key": "team", "Value": "data"}])
again = pipeline.upsert(role_arn=ROLE, tags=[{"Key": "stage", "Value": "test"}])
assert again["PipelineVersionId"] == 2, again
assert pipeline.describe()["PipelineDefinition"] == pipeline.definition()

succeeding = pipeline.start()
succeeding.wait(delay=1)
assert statuses(succeeding) == [(name, "Succeeded") for name in ("report", "enough", "count")]
outputs = succeeding.list_steps()[0]["Metadata"]["Callback"]["OutputParameters"]
assert outputs == [{"Name": "rows", "Value": "1204"}], outputs

failing = pipeline.start(parameters={"Source": "missing"})
try:
    failing.wait(delay=1)
except WaiterError:
    assert failing.list_steps()[0]["FailureReason"] == "no such source"
else:
    raise AssertionError("wait() did not raise for a failed execution")

endless = pipeline.start(parameters={"Source": "endless"})
until(lambda: statuses(endless) == [("count", "Executing")])
endless.stop()
until(lambda: endless.describe()["PipelineExecutionStatus"] == "Stopped")
assert statuses(endless) == [("count", "Stopped")]

# From 100 KiB on, the SDK sends a definition by way of S3.
large = Pipeline("large", steps=[callback("count", padding="x" * 110_000)])
large.upsert(role_arn=ROLE)
large.start().wait(delay=1)

# A rate is first due at its start date, for which the SDK sends the present time.
timed = Pipeline("timed", steps=[callback("count", source="sales.csv")])
timed.upsert(role_arn=ROLE)
[arn] = timed.put_triggers([PipelineSchedule(rate=(1, "hour"))], role_arn=ROLE)


def started():
    summaries = timed.list_executions()["PipelineExecutionSummaries"]
    return [summary["PipelineExecutionStatus"] for summary in summaries]


until(lambda: started() == ["Succeeded"])
timed.put_triggers([PipelineSchedule(cron="0 2 * * ? *", enabled=False)], role_arn=ROLE)
trigger = timed.describe_trigger("timed")
assert trigger.pop("Schedule_Start_Date").endswith("Z"), trigger
assert trigger == {
    "Schedule_Arn": arn,
    "Schedule_Expression": "cron(0 2 * * ? *)",
    "Schedule_State": "DISABLED",
    "Schedule_Role": ROLE,
}, trigger
timed.delete_triggers(["timed", "never-made"])
try:
    timed.describe_trigger("timed")
except ClientError as error:
    if error.response["Error"]["Code"] != "ResourceNotFoundException":
        raise
else:
    raise AssertionError("delete_triggers() left the schedule")

print(f"SageMaker SDK {version('sagemaker')}: passed")
