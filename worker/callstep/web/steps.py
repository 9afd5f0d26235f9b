"""One step: what it was given, what came of it, and a ForEach's children."""

from collections.abc import Mapping
from typing import Any

from flask import Response, abort, jsonify, request
from flask.typing import ResponseReturnValue

from callstep.core.executions import Executions, execution_id
from callstep.definition.plan import instance_name
from callstep.drawing.outline import dependency_label
from callstep.drawing.svg import picture_of
from callstep.engine.records import ExecutionStatus, StepRecord, StepStatus
from callstep.errors import Damaged
from callstep.phrases import listed
from callstep.views.items import items_of
from callstep.views.job_logs import LogReader
from callstep.views.jobs import summarise_job
from callstep.views.limits import view_limit
from callstep.views.status import (
    ExecutionView,
    Label,
    StepView,
    awaited_limits,
    child_names,
    label_of,
    require_step,
    view_steps,
)
from callstep.views.unread_queues import unread_queues
from callstep.web import sessions
from callstep.web.forms import PAGE_SIZE, Field, Page, found_from, output_fields, window
from callstep.web.marks import graph
from callstep.web.site import (
    Routes,
    committer,
    go_to,
    log_action,
    may_change,
    may_read,
    number_in_query,
    render,
    site,
    user,
)

routes = Routes()
# The filters for a ForEach's children, beside the one for those whose item has not been opened.
_FILTERS = {status.lower(): {status} for status in StepStatus}
_FILTERS["in-progress"] = {status for status in StepStatus if not status.settled}
_NOT_STARTED = "not-started"
_SEARCH_BATCH = 1000


@routes.get("/executions/<id>/steps/<name>", may_read)
def step(id: str, name: str) -> Response:
    return step_page(one_step(id, name))


@routes.get("/executions/<id>/steps/<name>/values.json", may_read)
def values(id: str, name: str) -> Response:
    record = one_step(id, name).steps[0].record
    return jsonify(arguments=record.arguments, outputs=record.outputs)


@routes.get("/executions/<id>/steps/<name>/item.json", may_read)
def item(id: str, name: str) -> Response:
    seen = one_step(id, name)
    if name not in (items := items_of(committer(), seen.execution.id, seen.steps)):
        abort(404, f"Step '{name}' has no item. Only a ForEach's children do.")
    return jsonify(items[name])


@routes.get("/executions/<id>/steps/<name>/log.txt", may_read)
def log(id: str, name: str) -> Response:
    seen = one_step(id, name)
    found = _log(seen, seen.steps[0])
    return Response(found["text"] if found else "", mimetype="text/plain")


@routes.post("/executions/<id>/steps/<name>/resend", may_change)
def resend(id: str, name: str) -> ResponseReturnValue:
    Executions(committer()).resend(id, name)
    log_action("resend", execution_id(id), step=name)
    return go_to("step", id=id, name=name)


def one_step(id: str, name: str) -> ExecutionView:
    head = Executions(committer()).get(id)
    require_step(committer(), head, name)
    return view_steps(committer(), head.id, [name])


def step_page(
    seen: ExecutionView,
    http_status: int = 200,
    fields: list[Field] | None = None,
    form: Mapping[str, str] | None = None,
    problem: str = "",
) -> Response:
    """With `fields` and `form`, it shows again what a person typed."""
    [shown], role = seen.steps, user().role
    planned, attempt = shown.planned, shown.record.open_attempt
    dependencies = [
        (instance_name(dependency.step, shown.index), dependency_label(dependency))
        for dependency in planned.dependencies
    ]
    return render(
        "step.html",
        http_status,
        execution=seen.execution,
        plan=seen.plan,
        step=shown,
        item=items_of(committer(), seen.execution.id, [shown]),
        job=summarise_job(seen.execution.arn, shown),
        unread=unread_queues(committer(), seen, site().is_read),
        line=shown.awaited_limit and view_limit(committer(), shown.awaited_limit),
        lines_of_children=[
            view_limit(committer(), it) for it in awaited_limits(committer(), seen) if planned.body
        ],
        wants_to_answer="answer" in request.args,
        dependencies=list(dict.fromkeys(dependencies)),
        followers=[(instance_name(name, shown.index), "") for name in planned.followers],
        ticket=sessions.attempt_id(attempt.token)
        if attempt and role and role.sees_tokens
        else None,
        fields=fields or output_fields(planned),
        form=form or {},
        problem=problem,
        log=_log(seen, shown),
        items=_items(seen, shown) if planned.body else None,
        live=form is None and seen.execution.status is not ExecutionStatus.SUCCEEDED,
    )


def _log(seen: ExecutionView, shown: StepView) -> dict[str, Any] | None:
    if not (number := number_in_query("attempt", len(shown.record.attempts))):
        return None
    try:
        text = LogReader(committer(), seen.execution.id, shown.record, number).read()
    except Damaged as error:  # The rest of the page is still of use.
        text = f"[{error}]"
    return {"attempt": number, "text": text}


def _items(seen: ExecutionView, parent: StepView) -> dict[str, Any]:
    status, loop, name = request.args.get("status", ""), parent.record.loop, parent.planned.name
    if status and status not in (*_FILTERS, _NOT_STARTED):
        abort(400, f"A step's status is one of {listed([*_FILTERS, _NOT_STARTED])}.")
    page: Page[Any]
    if status in _FILTERS:
        page = _search(seen, parent, _FILTERS[status])
        names = list(page.items)
    else:
        indexes = range(loop.opened if status else 0, loop.items) if loop else range(0)
        page = window(len(indexes), max(1, PAGE_SIZE // len(parent.planned.body)))
        names = child_names(seen.plan, name, (indexes[place] for place in page.items))
    children = view_steps(committer(), seen.execution.id, names).steps
    return {
        "graph": graph(picture_of(seen.plan, name)),
        "status": status,
        "tally": _tally(parent),
        "page": page,
        "children": children,
        "given": items_of(committer(), seen.execution.id, children),
    }


def _tally(parent: StepView) -> list[tuple[Label, str, int]]:
    """Count a ForEach's children from its own record, each count with the name of its filter."""
    if (loop := parent.record.loop) is None:
        return []
    each_item, is_stopping = len(parent.planned.body), parent.record.status is StepStatus.STOPPING
    unfinished = Label("stopping", "Stopping") if is_stopping else Label("executing", "In progress")
    counts = [(label_of(status), status.lower(), n) for status, n in sorted(loop.ended.items())]
    counts += [
        (unfinished, "in-progress", loop.opened * each_item - sum(loop.ended.values())),
        (Label("pending", "Not started"), _NOT_STARTED, (loop.items - loop.opened) * each_item),
    ]
    return [each for each in counts if each[2]]


def _search(seen: ExecutionView, parent: StepView, statuses: set[StepStatus]) -> Page[str]:
    """Read children until a page of them has one of these statuses, since no index has that."""
    start, loop = number_in_query("from"), parent.record.loop
    opened, batch = loop.opened if loop else 0, max(1, _SEARCH_BATCH // len(parent.planned.body))
    found: list[str] = []
    for first in range(start, opened, batch):
        names = child_names(
            seen.plan, parent.planned.name, range(first, min(opened, first + batch))
        )
        _, records = Executions(committer()).read(seen.execution.id, names)
        for name in (it for it in names if records.get(it, StepRecord(it)).status in statuses):
            index = seen.plan.locate(name)[1]
            if len(found) >= PAGE_SIZE and index != seen.plan.locate(found[-1])[1]:
                return found_from(start, found, index)
            found.append(name)
    return found_from(start, found, None)
