"""Random pipelines. Each is kept as a model too, which the oracle reads in place of the engine."""

import json
from collections.abc import Callable

import attrs

from tests.simulator.limits import POOL

QUEUES = [f"https://sqs.us-east-1.amazonaws.invalid/123456789012/{name}" for name in "ab"]
MISSING_QUEUE = "https://sqs.us-east-1.amazonaws.invalid/123456789012/missing"
FUNCTION = "arn:aws:lambda:us-east-1:123456789012:function:work"

_TRIGGERS = ["Completed"] * 3 + ["Failed", "Stopped", "Any", "CompletedOrSkipped", "Always"]
_ERRORS = ["Callstep.ALL", "Callstep.ALL", "Callstep.TIMEOUT", "Step.SERVICE_FAULT", "OSError"]


class NoneRan(Exception):
    """Every choice of a OneOf was skipped."""


class NoObject(Exception):
    """A JsonGet reads an object that is not there."""


def stored_object(number):
    """What S3 holds under this number."""
    if number % 7 == 0:
        raise NoObject
    return {"twice": 2 * number}


@attrs.frozen
class Value:
    """An expression, and how to work it out from an execution's view and an item's index."""

    written: object
    expected: Callable


@attrs.define
class Step:
    name: str
    kind: str
    written: dict
    loop: "Step | None" = None
    dependencies: list = attrs.Factory(list)  # (step, trigger)
    branch: tuple | None = None  # (condition, outcome)
    values: dict = attrs.Factory(dict)
    body: list = attrs.Factory(list)
    cap: int | None = None
    timeouts: dict = attrs.Factory(dict)  # seconds, by the definition's key
    most_attempts: int = 1
    tolerated: int = 0  # failed items
    on_failure: bool = False
    pooled: bool = False

    @property
    def calls_out(self):
        return self.kind in ("Callback", "Lambda")

    def expected(self, view, index):
        return {name: value.expected(view, index) for name, value in self.values.items()}


class Graph:
    def __init__(self, random):
        self._random = random
        self.steps = {}
        self._written, self._on_failure = [], False
        self.pool_size = random.choice([0, 0, 1, 2])  # 0 if no step has a pool
        self.max_active = random.choice([None, None, None, 1, 2])
        self.overlap = random.choice([None] * 8 + ["skip", "skip", "queue", "allow"])
        for _ in range(random.randint(2, 7)):
            self._add_top_level()
        main_steps, self._written, self._on_failure = self._written, [], True
        for _ in range(random.choice([0, 0, 1, 3])):
            self._add_top_level()
        self.definition = json.dumps(
            {
                "Version": "2020-12-01",
                "Parameters": [{"Name": "P", "Type": "Integer"}],
                "Steps": main_steps,
                "OnFailure": self._written,
            }
        )

    def locate(self, name):
        """The model of a running step and, for a ForEach child, its item's index."""
        stem, _, index = name.partition("-")
        return self.steps[stem], int(index) if index else None

    def top_level(self, *kinds, on_failure=False):
        """The main steps, or else the on-failure steps."""
        steps = [s for s in self.steps.values() if not s.loop and s.on_failure == on_failure]
        return [step for step in steps if not kinds or step.kind in kinds]

    def _chance(self, probability):
        return self._random.random() < probability

    def _add_top_level(self):
        random, earlier = self._random, self.top_level(on_failure=self._on_failure)
        conditions = [step for step in earlier if step.kind == "Condition"]
        kinds = ["Callback", "Lambda", "ForEach", "Condition", "Fail"]
        [kind] = random.choices(kinds, [10, 3, 3, 3, 1 if earlier and not self._on_failure else 0])
        step = self._new(kind)
        if conditions and self._chance(0.6):
            condition, outcome = random.choice(conditions), self._chance(0.5)
            step.branch = condition.name, outcome
            condition.written["Arguments"]["IfSteps" if outcome else "ElseSteps"] += [step.written]
        else:
            self._written.append(step.written)
        if step.calls_out:
            self._fill_call(step, earlier)
        elif kind == "ForEach":
            self._fill_loop(step, earlier)
        elif kind == "Condition":
            self._fill_condition(step, earlier)
        else:
            step.written["Arguments"] = {"ErrorMessage": "Given up."}
        self._depend(step, earlier, 1 if kind == "Fail" else random.choice([0, 0, 1, 1, 2]))

    def _new(self, kind, loop=None):
        name = f"{kind.lower()}{len(self.steps)}"
        self.steps[name] = Step(name, kind, {"Name": name, "Type": kind}, loop)
        self.steps[name].on_failure = self._on_failure
        return self.steps[name]

    def _depend(self, step, earlier, how_many):
        taken = {name for name, _ in step.dependencies}
        reads = step.calls_out and taken
        free = [other.name for other in earlier if other.name not in taken]
        for name in self._random.sample(free, min(how_many, len(free))):
            # A step with the trigger Always reads null from failed steps, which has no model here.
            trigger = self._random.choice(_TRIGGERS[:-1] if reads else _TRIGGERS)
            step.dependencies.append((name, trigger))
            step.written.setdefault("DependsOn", []).append({"Step": name, "Trigger": trigger})

    def _fill_call(self, step, earlier):
        random, written = self._random, step.written
        step.values["x"] = self._number(step, earlier)
        loops = [other for other in earlier if other.body]
        if step.loop:
            step.values["item"] = Value(
                {"Get": "ForEach.CurrentItem"},
                lambda view, index: step.loop.expected(view, None)["items"][index],
            )
        elif loops and self._chance(0.6):
            step.values["all"] = self._gathered(step, random.choice(loops))
        if step.on_failure:
            step.values["why"] = self._why(random.choice(self.top_level()))
        written["Arguments"] = {name: value.written for name, value in step.values.items()}
        if self.pool_size and self._chance(0.6):
            step.pooled, written["Pool"] = True, POOL
        outputs = {"n": "Integer", "list": "Json"}
        if step.kind == "Lambda":
            written["FunctionArn"] = FUNCTION
        else:
            written["SqsQueueUrl"] = MISSING_QUEUE if self._chance(0.02) else random.choice(QUEUES)
        if self._chance(0.3):
            written["CacheConfig"] = {"Enabled": True}
            outputs |= {"file": "Artifact"} if self._chance(0.4) else {}
        written["OutputParameters"] = [
            {"OutputName": name, "OutputType": kind} for name, kind in outputs.items()
        ]
        keys = ["Timeout"] + ["StartTimeout", "HeartbeatTimeout"] * (step.kind == "Callback")
        step.timeouts = {key: random.randint(2, 12) for key in keys if self._chance(0.3)}
        written |= {key: f"PT{seconds}S" for key, seconds in step.timeouts.items()}
        if self._chance(0.5):
            step.most_attempts = random.randint(2, 3)
            policy = {"ExceptionType": [random.choice(_ERRORS)], "MaxAttempts": step.most_attempts}
            written["RetryPolicies"] = [policy]

    def _fill_loop(self, step, earlier):
        random, calls = self._random, [other for other in earlier if other.calls_out]
        if calls and self._chance(0.5):
            items = self._output(step, random.choice(calls), "list")
        else:
            width = random.randint(0, 14 if self._chance(0.2) else 4)
            constant = [random.randint(1, 3) for _ in range(width)]
            items = Value(constant, lambda view, index: constant)
        step.values["items"] = items
        for _ in range(random.randint(1, 2)):
            child = self._new(random.choice(["Callback"] * 3 + ["Lambda"]), step)
            self._fill_call(child, step.body if step.body and self._chance(0.6) else calls)
            self._depend(child, step.body, random.randint(0, 1))
            step.body.append(child)
        step.cap = random.choice([None, 1, 2])
        step.tolerated = random.choice([0, 1, 3])
        score = {"Get": f"IterationOutput.{step.body[0].name}.OutputParameters['n']"}
        step.written["Arguments"] = {
            "IterableItems": items.written,
            "ToleratedFailures": step.tolerated,
            "Selector": {"Pick": "MaxBy", "Field": score},
            "ForEachBody": [child.written for child in step.body],
            **({"MaxConcurrency": step.cap} if step.cap else {}),
        }

    def _fill_condition(self, step, earlier):
        number, limit = self._number(step, earlier), self._random.choice([1, 500])
        test = {"Type": "GreaterThan", "LeftValue": number.written, "RightValue": limit}
        step.values["Outcome"] = Value(test, lambda *where: number.expected(*where) > limit)
        step.written["Arguments"] = {"Conditions": [test], "IfSteps": [], "ElseSteps": []}

    def _number(self, step, earlier):
        calls = [other for other in earlier if other.calls_out]
        if len(calls) > 1 and self._chance(0.3):
            number = self._one_of(step, self._random.sample(calls, 2))
        elif calls and self._chance(0.6):
            number = self._output(step, self._random.choice(calls), "n")
        else:
            number = Value({"Get": "Parameters.P"}, lambda view, index: view.parameter)
        if not self._chance(0.15):
            return number
        uri = {"Std:Join": {"On": "/", "Values": ["s3://bucket", number.written]}}
        return Value(
            {"Std:JsonGet": {"S3Uri": uri, "Path": "twice"}},
            lambda *where: stored_object(number.expected(*where))["twice"],
        )

    def _output(self, step, source, name, trigger="Completed"):
        # What a body reads from outside, its ForEach waits for.
        (step.loop if step.loop and not source.loop else step).dependencies.append(
            (source.name, trigger)
        )
        scope = "IterationOutput" if source.loop else "Steps"
        return Value(
            {"Get": f"{scope}.{source.name}.OutputParameters['{name}']"},
            lambda view, index: view.record(source, index)["outputs"][name],
        )

    def _one_of(self, step, sources):
        choices = [self._output(step, source, "n", "CompletedOrSkipped") for source in sources]

        def first_that_ran(view, index):
            for source, choice in zip(sources, choices, strict=True):
                if view.status(source, index) != "Skipped":
                    return choice.expected(view, index)
            raise NoneRan

        return Value({"Callstep:OneOf": [choice.written for choice in choices]}, first_that_ran)

    def _why(self, other):
        paths = ["Execution.FailedStep", "Execution.FailureReason", f"Steps.{other.name}.Status"]
        return Value(
            [{"Get": path} for path in paths],
            lambda view, index: [
                view.head["failed_step"],
                view.head["reason"],
                view.status(other, None),
            ],
        )

    def _gathered(self, step, loop):
        step.dependencies.append((loop.name, "Completed"))
        child = loop.body[0]

        def in_item_order(view, index):
            items = loop.expected(view, None)["items"]
            records = [view.record(child, position) for position in range(len(items))]
            return [record.get("outputs", {}).get("n") for record in records]

        path = f"Steps.{loop.name}.IterationOutputs[*].{child.name}.OutputParameters['n']"
        return Value({"Get": path}, in_item_order)
