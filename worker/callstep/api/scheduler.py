"""EventBridge Scheduler's operations, for schedules whose target is a pipeline.

AWS's names are global, and ours are unique only in their pipeline. So a call that could mean
another pipeline's schedule is refused.
"""

import re
from collections.abc import Callable, Iterator

import attrs
from werkzeug.wrappers import Request

from callstep.api.calls import Call, Pager
from callstep.api.errors import ApiError
from callstep.core.schedules import Schedules
from callstep.definition.schedules import Overlap, Schedule, check_schedules
from callstep.definition.values import Json
from callstep.engine.casts import to_text
from callstep.errors import InvalidInput, NotFound
from callstep.phrases import listed, quoted
from callstep.store.pipelines import PipelineRecord
from callstep.store.schedules import ScheduleRecord, ScheduleState
from callstep.times import SECOND, to_datetime
from callstep.views.schedules import schedule_arn

SERVICE = "scheduler"  # in a signature
_GROUP = "default"
_PATH = re.compile(r"/schedules(?:/([^/]+))?")
_ON_ONE = {
    "POST": "CreateSchedule",
    "PUT": "UpdateSchedule",
    "GET": "GetSchedule",
    "DELETE": "DeleteSchedule",
}
_IN_QUERY = {"groupName": "GroupName", "ScheduleGroup": "GroupName", "clientToken": "ClientToken"}
_TARGET = re.compile(r"arn:[^:/]*:sagemaker:[^/]*:pipeline/([A-Za-z0-9-]+)")
_TARGET_MEMBERS = ("Arn", "RoleArn", "SageMakerPipelineParameters")
_ERRORS = {
    "ResourceNotFound": ("ResourceNotFoundException", 404),
    "ConflictException": ("ConflictException", 409),
    "InternalFailure": ("InternalServerException", 500),
}
_YEAR_2200 = 7_258_118_400 * SECOND


def operation_of(request: Request) -> str:
    if path := _PATH.fullmatch(request.path):
        if path[1] and request.method in _ON_ONE:
            return _ON_ONE[request.method]
        if request.method == "GET":
            return "ListSchedules"
    raise ApiError(
        "UnknownOperationException",
        f"This is Callstep, which has no schedule groups or tags. Of EventBridge Scheduler it "
        f"serves {', '.join(OPERATIONS)}; not {request.method} {quoted(request.path)}.",
        404,
    )


def with_address(request: Request, body: object) -> object:
    """Add the members that this protocol puts in the path and the query."""
    members: Json = {_IN_QUERY.get(name, name): text for name, text in request.args.items()}
    if re.fullmatch("[0-9]{1,9}", members.get("MaxResults", "")):
        members["MaxResults"] = int(members["MaxResults"])
    members["Name"] = request.path.removeprefix("/schedules/")
    return body | members if isinstance(body, dict) else body


def reworded(error: ApiError) -> ApiError:
    """Give an error the code and the status that it has in this service."""
    code, status = _ERRORS.get(error.code, (error.code, error.status))
    return ApiError(code, str(error), status, error.retry_after)


def create_schedule(call: Call) -> Json:
    return _put(call, Schedules(call.committer).create)


def update_schedule(call: Call) -> Json:
    return _put(call, Schedules(call.committer).update)


def get_schedule(call: Call) -> Json:
    return _described(call, _named(call))


def delete_schedule(call: Call) -> Json:
    record = _named(call)
    arn = schedule_arn(call.committer, record)
    Schedules(call.committer).delete(record.pipeline, [record.name])
    return {"ScheduleArn": arn}  # For the log. The response has no members.


def list_schedules(call: Call) -> Json:
    _require_default_group(call)
    store, state = call.committer.store.schedules, call.request.get("State")
    matching = (
        entry
        for entry in store.entries()
        if entry.name.startswith(call.request.get("NamePrefix", ""))
        and state in (None, _state(entry.state))
    )
    pager = Pager(call, (str, str), default_order="Ascending")
    page, token = pager.page(matching, lambda entry: (entry.name, entry.pipeline))
    return {"Schedules": [_described(call, it) for it in store.read(page)], "NextToken": token}


def _put(call: Call, put: Callable[..., ScheduleRecord]) -> Json:
    request = call.request
    _require_default_group(call)
    if unsupported := list(_unsupported(request)):
        raise InvalidInput(f"Callstep does not support {', '.join(unsupported)}.")
    record = put(
        _target(call).name,
        _schedule(call),
        role_arn=request["Target"]["RoleArn"],
        description=request.get("Description"),
        request_token=request.get("ClientToken"),
    )
    return {"ScheduleArn": schedule_arn(call.committer, record)}


def _unsupported(request: Json) -> Iterator[str]:
    yield from (name for name in ("EndDate", "KmsKeyArn") if name in request)
    if request["FlexibleTimeWindow"] != {"Mode": "OFF"}:
        yield 'a FlexibleTimeWindow other than {"Mode": "OFF"}'
    if request.get("ActionAfterCompletion", "NONE") != "NONE":
        yield "an ActionAfterCompletion other than NONE"
    if _TARGET.fullmatch(request["Target"]["Arn"]):
        yield from (f"Target.{it}" for it in request["Target"] if it not in _TARGET_MEMBERS)


def _require_default_group(call: Call) -> None:
    if (group := call.request.get("GroupName", _GROUP)) != _GROUP:
        raise InvalidInput(f"Callstep has no schedule groups, so GroupName cannot be '{group}'.")


def _target(call: Call) -> PipelineRecord:
    arn = call.request["Target"]["Arn"]
    if not (named := _TARGET.fullmatch(arn)):
        raise InvalidInput(f"Callstep schedules only pipelines. Target.Arn is {quoted(arn, 300)}.")
    try:
        return call.pipelines.get(named[1])
    except NotFound as error:  # To a caller, "not found" would be about the schedule.
        raise InvalidInput(f"Target.Arn: {error}") from None


def _schedule(call: Call) -> Schedule:
    request = call.request
    given = attrs.evolve(call, request=request["Target"].get("SageMakerPipelineParameters", {}))
    parameters = given.pairs("PipelineParameterList")
    if using := [name for name, value in parameters.items() if "<aws.scheduler." in value]:
        raise InvalidInput(
            f"Callstep does not fill in <aws.scheduler.…>, which these parameters have: "
            f"{listed(using)}. A step can read ExecutionVariables.SCHEDULED_DATETIME."
        )
    written = {
        "Name": request["Name"],
        "Expression": request["ScheduleExpression"],
        "Timezone": request.get("ScheduleExpressionTimezone", "UTC"),
        "Enabled": request.get("State") != "DISABLED",
        "Parameters": parameters,
        "Overlap": Overlap.ALLOW.value,  # AWS starts an execution whatever else is running.
    }
    [schedule] = check_schedules([written])
    # AWS ignores the start date of a single time, and the SageMaker SDK always sends one.
    if (start := request.get("StartDate")) is None or schedule.expression.startswith("at("):
        return schedule
    if not 0 <= start < _YEAR_2200:
        raise InvalidInput("StartDate must be a time from 1970 to 2199.")
    return attrs.evolve(schedule, start=int(start // SECOND) * SECOND)


def _named(call: Call) -> ScheduleRecord:
    _require_default_group(call)
    name = call.request["Name"]
    if not (records := call.committer.store.schedules.named(name)):
        raise NotFound(f"Schedule '{name}' does not exist.")
    if len(records) > 1:
        raise InvalidInput(
            f"Several pipelines have a schedule '{name}': {listed([r.pipeline for r in records])}. "
            "This call cannot say which it means; `callstep schedule` can."
        )
    return records[0]


def _state(state: ScheduleState) -> str:
    return "DISABLED" if state is ScheduleState.PAUSED else "ENABLED"


def _described(call: Call, record: ScheduleRecord) -> Json:
    schedule, pipeline = record.schedule, call.pipelines.get(record.pipeline)
    _, partition, _, _, account, _ = pipeline.arn.split(":")
    parameters = [{"Name": name, "Value": to_text(it)} for name, it in schedule.parameters.items()]
    return {
        "Arn": schedule_arn(call.committer, record),
        "GroupName": _GROUP,
        "Name": record.name,
        "Description": record.description,
        "ScheduleExpression": schedule.expression,
        "ScheduleExpressionTimezone": schedule.timezone,
        # The SageMaker SDK fails without a start date. A rate that is put back keeps its times.
        "StartDate": to_datetime(record.origin),
        "State": _state(record.state),
        "CreationDate": to_datetime(record.created_at),
        "LastModificationDate": to_datetime(record.modified_at),
        "FlexibleTimeWindow": {"Mode": "OFF"},
        "ActionAfterCompletion": "NONE",
        "Target": {
            "Arn": pipeline.arn,
            "RoleArn": record.role_arn or f"arn:{partition}:iam::{account}:role/unused",
            "SageMakerPipelineParameters": {"PipelineParameterList": parameters},
        },
    }


OPERATIONS: dict[str, Callable[[Call], Json]] = {
    "CreateSchedule": create_schedule,
    "UpdateSchedule": update_schedule,
    "GetSchedule": get_schedule,
    "DeleteSchedule": delete_schedule,
    "ListSchedules": list_schedules,
}
