"""A new user's ForEach, with its handlers, for `callstep run`."""

import os
from typing import TypedDict

from callstep import CallbackStep, CurrentItem, ForEachStep, Pipeline
from callstep.handlers import handler

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/numbers"


class Number(TypedDict):
    value: int


@handler(queue=QUEUE)
def add_one(value: int) -> Number:
    return {"value": value + 1}


@handler(queue=QUEUE)
def total(values: list[int]) -> Number:
    return {"value": sum(values)}


add = CallbackStep("add", QUEUE, {"value": CurrentItem()}, {"value": int}, handler="add_one")
each = ForEachStep("each", list(range(int(os.environ["BENCH_ITEMS"]))), for_each_body=[add])
values = each.properties.IterationOutputs[:].add.OutputParameters["value"]
last = CallbackStep("last", QUEUE, {"values": values}, {"value": int}, handler="total")
pipeline = Pipeline("numbers", steps=[each, last])
