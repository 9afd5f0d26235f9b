"""What the tests of the commands share."""

import json
import textwrap
from pathlib import Path

from click.testing import CliRunner

from callstep import (
    ApprovalStep,
    CacheConfig,
    CallbackStep,
    CurrentItem,
    ForEachStep,
    ParameterInteger,
    Pipeline,
)
from callstep.cli import main
from callstep.core.executions import Executions
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.messages import Reply, ReplyStatus
from callstep.store.workers import WorkerReport

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/jobs"

FLOW = f"""
import pathlib
from typing import NamedTuple

from callstep import *
from callstep.handlers import Context, Stopped, handler

QUEUE = "{QUEUE}"

class Number(NamedTuple):
    value: int

@handler(queue=QUEUE)
def divide(by: int) -> Number:
    print("dividing")
    return Number(100 // by)

@handler(queue=QUEUE)
def double(value: int) -> Number:
    if pathlib.Path("broken").exists():
        raise OSError("the disk is full")
    return Number(2 * value)

by = ParameterInteger("By", default_value=5)
first = divide.step(inputs={{"by": by}}, cache_config=CacheConfig(True, "P1D"))
second = double.step(inputs={{"value": first.properties.Outputs["value"]}})
pipeline = Pipeline("sums", parameters=[by], steps=[first, second])
"""


def callstep(*words, code=0, env=None, typed=None):
    result = CliRunner().invoke(
        main, [str(word) for word in words], env=env, input=typed, catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result


def data(*words, code=0):
    return json.loads(callstep(*words, "--json", code=code).stdout)


def write(name, *parts):
    path = Path(name)
    path.write_text("\n".join(map(textwrap.dedent, parts)), encoding="utf-8")
    return path


def sales():
    """count ─▶ review (a person) ─▶ publish"""
    limit = ParameterInteger("Limit", default_value=10)
    cached = CacheConfig(True, "P1D")
    count = CallbackStep("count", QUEUE, {"limit": limit}, {"rows": int}, cache_config=cached)
    rows = count.properties.Outputs["rows"]
    review = ApprovalStep("review", {"rows": rows}, {"share": float, "extra": dict})
    inputs = {"rows": rows, "share": review.properties.Outputs["share"]}
    steps = [count, review, CallbackStep("publish", QUEUE, inputs, {})]
    return Pipeline("sales", parameters=[limit], steps=steps)


def fan(items):
    body = [CallbackStep("square", QUEUE, {"x": CurrentItem()}, {"y": int})]
    loop = ForEachStep("each", iterable_items=list(range(items)), for_each_body=body)
    return Pipeline("fan", steps=[loop])


def started(committer, pipeline, **parameters):
    Pipelines(committer).upsert(pipeline.name, pipeline.definition(), PipelineDetails())
    return Executions(committer).start(pipeline.name, parameters).id


def answer(committer, id, step, status=ReplyStatus.SUCCEEDED, **fields):
    operations = Executions(committer)
    operations.reply(Reply(operations.token_of(id, step), status, **fields))


def record(committer, id, step):
    return Executions(committer).read(id, [step])[1][step]


def report_worker(committer, id="w1", host="elsewhere", **fields):
    # A report from the future stays fresh however slow the machine is.
    later = committer.clock() + 600_000
    fields = {"reported_at": later, "progress": {"commit": later}, **fields}
    report = WorkerReport(id=id, host=host, pid=1, started_at=committer.clock(), **fields)
    committer.store.workers.report(report, {})
