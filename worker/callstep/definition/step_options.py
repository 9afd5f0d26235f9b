"""Checks the options of a step that calls out: outputs, pool, cache, timeouts and retries."""

import re

from callstep.definition.durations import parse_aws_duration, parse_duration, parse_stored_duration
from callstep.definition.plan import MAX_ATTEMPTS, CachePolicy, PlannedStep, RetryPolicy
from callstep.definition.references import MAX_OUTPUT_NAME
from callstep.definition.types import JobExceptionType, StepExceptionTypeEnum, ValueType
from callstep.documents import Element
from callstep.errors import InvalidInput
from callstep.phrases import quoted
from callstep.times import MINUTE, SECOND

_DEFAULT_ATTEMPTS = 5
_POOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def check_pool_name(name: object) -> str:
    if not isinstance(name, str) or not _POOL_NAME.fullmatch(name):
        rule = "up to 64 letters, digits, '.', '-' and '_'"
        raise InvalidInput(f"A pool's name is {rule}, and {quoted(name)} is not.")
    return name


def read_outputs(element: Element) -> dict[str, ValueType]:
    outputs: dict[str, ValueType] = {}
    for output in element.items():
        if not output.has_keys(["OutputName"], ["OutputType", "Nullable"]):
            continue
        name = output["OutputName"].of(str)
        kind = output["OutputType"].choice("output type", list(ValueType))
        if name in outputs:
            output.fault(f"declares output '{name}' twice.")
        elif name is not None:
            if not 0 < len(name) <= MAX_OUTPUT_NAME:
                output.fault(f"needs output names of 1 to {MAX_OUTPUT_NAME} characters.")
            faulty = kind is None and output["OutputType"].value is not None
            outputs[name] = ValueType.Json if faulty else ValueType(kind or "String")
    return outputs


def read_options(step: Element, planned: PlannedStep, stored: bool) -> None:
    planned.nullable_outputs = frozenset(
        str(output["OutputName"].value)
        for output in (step["OutputParameters"].items() if planned.outputs else ())
        if output["Nullable"].of(bool)
    )
    planned.pool = step["Pool"].parsed(check_pool_name)
    planned.cache = _cache(step["CacheConfig"])
    planned.timeout = _timeout(step["Timeout"], stored)
    planned.start_timeout = _timeout(step["StartTimeout"], stored)
    planned.heartbeat_timeout = _timeout(step["HeartbeatTimeout"], stored)
    policies = (_retry_policy(each, stored) for each in step["RetryPolicies"].items())
    planned.retry_policies = tuple(filter(None, policies))


def _cache(element: Element) -> CachePolicy | None:
    optional = ["ExpireAfter", "Version", "Code", "FileInputs", "DefaultFiles"]
    if element.value is None or not element.has_keys(["Enabled"], optional):
        return None
    version = element["Version"]
    policy = CachePolicy(
        expire_after=element["ExpireAfter"].parsed(parse_aws_duration),
        version=_text_or_number(version),
        code=element["Code"].of(str) if version.value is None else None,
        file_inputs=_patterns(element["FileInputs"]),
        default_files=_patterns(element["DefaultFiles"]),
    )
    return policy if element["Enabled"].of(bool) else None


def _patterns(element: Element) -> tuple[list[str | int], ...]:
    return tuple(
        [_text_or_number(it) or it.value for it in each.items()] for each in element.items()
    )


def _text_or_number(element: Element) -> str | int | None:
    return element.value if type(element.value) is int else element.of(str)


def _timeout(element: Element, stored: bool) -> int | None:
    span = element.parsed(parse_stored_duration if stored else parse_duration)
    if span == 0:
        element.fault("has a timeout of zero. Leave it out for none.")
    return span


def _retry_policy(element: Element, stored: bool) -> RetryPolicy | None:
    numbers = ["IntervalSeconds", "BackoffRate", "MaxAttempts", "ExpireAfterMin"]
    if not element.has_keys(["ExceptionType"], numbers):
        return None
    kinds = element["ExceptionType"]
    if not kinds.value:
        kinds.fault(f"has a retry policy for no errors. For any, name {StepExceptionTypeEnum.ALL}.")
    errors = [
        _error_type(each, stored)
        for each in ([kinds] if isinstance(kinds.value, str) else kinds.items())
    ]
    interval = element["IntervalSeconds"].at_least(float, 0)
    rate = element["BackoffRate"].at_least(float, 0)
    attempts = element["MaxAttempts"].at_least(int, 1, MAX_ATTEMPTS)
    minutes = element["ExpireAfterMin"].at_least(float, 0)
    if attempts is not None and minutes is not None:
        element.fault("has a retry policy with both MaxAttempts and ExpireAfterMin. Choose one.")
    return RetryPolicy(
        errors=frozenset(filter(None, errors)),
        interval=round(SECOND * (1 if interval is None else interval)),
        backoff_rate=2.0 if rate is None else float(rate),
        max_attempts=(attempts or _DEFAULT_ATTEMPTS) if minutes is None else None,
        expire_after=None if minutes is None else round(MINUTE * minutes),
    )


def _error_type(element: Element, stored: bool) -> str | None:
    if element.value in (None, ""):
        element.fault("has an exception type with no name.")
    name = element.of(str)
    if name and ":" not in name and name.lower().startswith(("callstep.", "step.")):
        return element.choice("exception type", list(StepExceptionTypeEnum))
    if name and ":" not in name and name.lower().startswith("sagemaker.") and not stored:
        return element.choice("exception type", list(JobExceptionType))
    return name
