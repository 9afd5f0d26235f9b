"""Finds what SageMaker would refuse in a definition: extensions, and what is over its limits."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from callstep import jsontext
from callstep.definition.kinds import KINDS
from callstep.definition.plan import Plan
from callstep.definition.terms import EndingProperty
from callstep.definition.types import TriggerCondition, ValueType
from callstep.documents import Element, TooManyFaults
from callstep.errors import Fault, InvalidInput
from callstep.phrases import quoted

_MOST_CHARACTERS = 1024 * 1024
_MOST_OUTPUTS = 50
_MOST_PARAMETERS = 200
_MOST_CONCURRENCY = 50
_MOST_LITERAL_ITEMS = 100

_OUR_KEYS = (
    "Timeout",
    "StartTimeout",
    "HeartbeatTimeout",
    "Handler",
    "RetryPolicies",
    "CleansUp",
    "Pool",
)
_OUR_OUTPUT_TYPES = (ValueType.Json, ValueType.Artifact)
_OUR_TRIGGERS = (TriggerCondition.COMPLETED_OR_SKIPPED, TriggerCondition.ALWAYS)
_EXPRESSIONS = frozenset(
    {"Get", "Std:Join", "Std:JsonGet", "Callstep:LastOutput", "Callstep:OneOf"}
)
_OUR_REFERENCES = re.compile(
    r"Steps\.[\w-]+\.(Selected\.(?:Index|Item))\b.*|Execution\.(Scheduled\w+)"
)


def aws_faults(document: Any) -> list[Fault]:
    """List the faults of any document. What Callstep refuses too is left to the compiler."""
    root = Element(document, "", [])
    with suppress(InvalidInput, TooManyFaults):
        jsontext.check_depth(document, "The definition")
        if (size := len(json.dumps(document, separators=(",", ":")))) > _MOST_CHARACTERS:
            root.fault(f"has {size:,} characters, over SageMaker's limit of {_MOST_CHARACTERS:,}.")
        for key in ("Schedules", "MaxActiveExecutions"):
            if root[key].value is not None:
                _ours(root[key], key)
        _limit(root["Parameters"], "parameters", _MOST_PARAMETERS)
        for parameter in _entries(root["Parameters"]):
            if parameter["Type"].value == ValueType.Json:
                _ours(parameter["Type"], "the parameter type Json")
        if root["OnFailure"].value is not None:
            _ours(root["OnFailure"], "OnFailure")
        for step in _entries(root["Steps"]):
            _check_step(step)
    return root.faults


def ending_faults(plan: Plan) -> list[Fault]:
    """List the reads of how a step ended. Only a plan tells those from SageMaker's properties."""
    root = Element(None, "", [])
    with suppress(TooManyFaults):
        for step in plan.steps.values():
            place = Element(None, step.path, root.faults, f"Step '{step.name}'")
            for read in (it for it in step.reads if isinstance(it, EndingProperty)):
                if not (read.name == "FailureReason" and plan.steps[read.step].kind.job):
                    _ours(place, f"the {read.name} of step '{read.step}'")
    return root.faults


def _check_step(step: Element) -> None:
    step = step.about(f"Step '{step['Name'].value}'")
    kind = KINDS.get(str(step["Type"].value))
    if kind and kind.type.startswith("Callstep:"):
        _ours(step["Type"], f"the type {step['Type'].value}")
    for key in _OUR_KEYS:
        if step[key].value is not None and not (key == "RetryPolicies" and kind and kind.job):
            _ours(step[key], key)
    for policy in _entries(step["RetryPolicies"]) if kind and kind.job else ():
        for error in _entries(policy["ExceptionType"]):
            if not str(error.value).startswith(("Step.", "SageMaker.")):
                _ours(error, f"the exception type {quoted(error.value)}")
    if step["CacheConfig"]["Version"].value is not None:
        _ours(step["CacheConfig"]["Version"], "a cache version")
    for key in ("Code", "FileInputs", "DefaultFiles"):
        if step["CacheConfig"][key].value is not None:
            _ours(step["CacheConfig"][key], f"a cache that counts the handler's {key}")
    _limit(step["OutputParameters"], "outputs", _MOST_OUTPUTS)
    for output in _entries(step["OutputParameters"]):
        if output["Nullable"].value is not None:
            _ours(output["Nullable"], "an output that may be null")
        if output["OutputType"].value in _OUR_OUTPUT_TYPES:
            _ours(output["OutputType"], f"the output type {output['OutputType'].value}")
    for entry in _entries(step["DependsOn"]):
        if entry["Trigger"].value in _OUR_TRIGGERS:
            _ours(entry["Trigger"], f"the trigger {entry['Trigger'].value}")
    arguments = step["Arguments"]
    if kind and kind.body_key:
        _check_loop(arguments)
    for key in arguments.value if isinstance(arguments.value, dict) else ():
        if kind and key in (*kind.branches, kind.body_key):
            for inner in _entries(arguments[key]):
                _check_step(inner)
        else:
            _check_expressions(arguments[key])
    _check_expressions(step["SqsQueueUrl"])


def _check_loop(arguments: Element) -> None:
    cap = arguments["MaxConcurrency"].value
    if not isinstance(cap, int) or cap > _MOST_CONCURRENCY:
        found = "no MaxConcurrency" if cap is None else f"MaxConcurrency {quoted(cap)}"
        arguments["MaxConcurrency"].fault(
            f"has {found}; SageMaker needs one from 1 to {_MOST_CONCURRENCY}."
        )
    if arguments["ToleratedFailures"].value is not None:
        _ours(arguments["ToleratedFailures"], "ToleratedFailures")
    items = arguments["IterableItems"]
    _limit(items, "literal items", _MOST_LITERAL_ITEMS)
    if items.value == []:
        _ours(items, "an empty list of items")
    if odd := [item for item in _entries(items) if not _is_scalar_or_expression(item.value)]:
        _ours(odd[0], "a list, an object or null as a literal item")
    for inner in _entries(arguments["ForEachBody"]):
        if (kind := KINDS.get(str(inner["Type"].value))) and (kind.branches or kind.halts):
            _ours(inner["Type"], f"a {inner['Type'].value} step in a ForEach body")


def _is_scalar_or_expression(value: object) -> bool:
    if isinstance(value, dict):
        return len(value) == 1 and not _EXPRESSIONS.isdisjoint(value)
    return isinstance(value, str | int | float)


def _check_expressions(element: Element) -> None:
    if ".IterationOutputs[*]" in str(element["Get"].value):
        _ours(element, "[*]")
    if found := _OUR_REFERENCES.fullmatch(str(element["Get"].value)):
        _ours(element, next(filter(None, found.groups())))
    if element["Callstep:Secret"].value is not None:
        _ours(element, "a Secret")
    if element["Callstep:OneOf"].value is not None:
        _ours(element, "OneOf")
    if element["Callstep:LastOutput"].value is not None:
        _ours(element, "LastOutput")
    if isinstance(element["Std:JsonGet"]["Path"].value, dict):
        _ours(element, "an expression as the Path of a JsonGet")
    if isinstance(uri := element["Std:JsonGet"]["S3Uri"].value, str) and uri[:5] != "s3://":
        _ours(element, "a JsonGet outside S3")
    inner = (
        map(element.__getitem__, element.value)
        if isinstance(element.value, dict)
        else _entries(element)
    )
    for each in inner:
        if isinstance(each.value, dict | list):
            _check_expressions(each)


def _entries(element: Element) -> Iterator[Element]:
    return iter(element.items() if isinstance(element.value, list) else ())


def _ours(element: Element, what: str) -> None:
    element.fault(f"uses {what}, which is Callstep's own. SageMaker would refuse it.")


def _limit(element: Element, what: str, most: int) -> None:
    if isinstance(element.value, list) and len(element.value) > most:
        element.fault(f"has {len(element.value):,} {what}, over SageMaker's limit of {most}.")
