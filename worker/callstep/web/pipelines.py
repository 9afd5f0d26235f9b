"""The pipelines, one pipeline, and starting it."""

import secrets
from itertools import islice

from flask import Response, request
from flask.typing import ResponseReturnValue

from callstep.core.executions import Executions, StartOptions
from callstep.core.pipelines import Pipelines
from callstep.definition.plan import Plan
from callstep.definition.types import ValueType
from callstep.drawing.svg import picture_of
from callstep.engine.casts import to_text
from callstep.engine.records import ExecutionRecord, ExecutionStatus
from callstep.errors import Conflict, InvalidInput
from callstep.store.pipelines import DRAFT, PipelineRecord, VersionRecord
from callstep.views.listing import in_start_order
from callstep.views.parameters import brief_parameters
from callstep.views.receivers import receiver_fault, recent_drops
from callstep.views.schedules import view_schedules
from callstep.views.trends import trend_of
from callstep.web.charts import charts_of
from callstep.web.forms import Field, fill, page_of, restore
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
    signed_in,
    user,
)

routes = Routes()
_RECENT = 8


@routes.get("/", signed_in)
def home() -> ResponseReturnValue:
    if not user().may_read:
        return go_to("token")
    store, search = committer().store, request.args.get("search", "").strip()
    page = page_of(
        [
            each
            for each in store.pipelines.all()
            if search.casefold() in f"{each.name} {each.display_name or ''}".casefold()
        ]
    )
    queued = store.limits.queued()
    rows = [
        (
            each,
            _recent(each.name),
            max(
                0, store.executions.count(each.name, ExecutionStatus.EXECUTING) - queued[each.name]
            ),
            queued[each.name],
        )
        for each in page.items
    ]
    now, receivers = committer().clock(), store.notifications.receivers()
    notices = [
        it for each in receivers if (it := receiver_fault(each, now) or recent_drops(each, now))
    ]
    return render("pipelines.html", notices=notices, rows=rows, page=page, search=search, live=True)


@routes.get("/pipelines/<name>", may_read)
def pipeline(name: str) -> ResponseReturnValue:
    if Pipelines(committer()).get(name).version == DRAFT:
        return go_to("executions", pipeline=name)  # Drafts leave no version to show.
    record, version, plan = _chosen(name)
    executions, schedules = committer().store.executions, committer().store.schedules.of(name)
    recent = _recent(name)
    return render(
        "pipeline.html",
        pipeline=record,
        version=version,
        asked_version=request.args.get("version"),
        plan=plan,
        defaults={n: p.default for n, p in plan.parameters.items() if p.default is not None},
        graph=graph(picture_of(plan)),
        recent=recent,
        given=brief_parameters(committer(), recent),
        schedules=view_schedules(committer(), schedules[:_RECENT]),
        schedule_count=len(schedules),
        count=executions.count(name),
        charts=charts_of(trend_of(committer(), name, plan, request.args.get("chart"))),
        live=True,
    )


@routes.get("/pipelines/<name>/definition.json", may_read)
def definition(name: str) -> Response:
    text = committer().store.pipelines.definition(name, _chosen(name)[1].definition)
    return Response(text.encode(errors="backslashreplace"), mimetype="application/json")


@routes.get("/pipelines/<name>/start", may_change)
def start_form(name: str) -> Response:
    record, version, plan = _chosen(name)
    fields = _fields(plan)
    form = {"nonce": secrets.token_hex(12), "use_cache": "on"}
    return render("start.html", pipeline=record, version=version, fields=fields, form=form)


def _show_again(problem: str, name: str, fields: list[Field] | None = None) -> Response:
    record, version, plan = _chosen(name)
    return render(
        "start.html",
        400,
        pipeline=record,
        version=version,
        fields=fields or restore(_fields(plan), request.form),
        form=request.form,
        problem=problem,
    )


@routes.post("/pipelines/<name>/start", may_change, _show_again)
def start(name: str) -> ResponseReturnValue:
    _, version, plan = _chosen(name)
    fields, form = _fields(plan), request.form
    if (values := fill(fields, form)) is None:
        return _show_again("Nothing was started.", name, fields)
    options = StartOptions(
        display_name=form.get("display_name", "").strip() or None,
        version=version.number,
        use_cache="use_cache" in form,
        # A double click starts one execution; the same form with other values starts another.
        request_token=ascii(sorted(form.items())) if form.get("nonce") else None,
    )
    try:
        execution = Executions(committer()).start(name, values, options)
    except (InvalidInput, Conflict) as error:
        return _show_again(str(error), name, fields)
    log_action("start", execution.id)
    return go_to("execution", id=execution.id)


def _recent(pipeline: str) -> list[ExecutionRecord]:
    found = in_start_order(committer().store.executions, pipeline=pipeline, page=_RECENT + 1)
    return list(islice(found, _RECENT))


def _chosen(name: str) -> tuple[PipelineRecord, VersionRecord, Plan]:
    pipelines = Pipelines(committer())
    record = pipelines.get(name)
    version = pipelines.version(record, number_in_query("version"))
    return record, version, committer().store.pipelines.plan(name, version.definition)


def _fields(plan: Plan) -> list[Field]:
    """Filled with the defaults, or with the values of the execution that `?like=` names."""
    executions, like = Executions(committer()), request.args.get("like")
    earlier = executions.parameters(executions.get(like)) if like else {}
    return [
        Field(
            spec.name,
            spec.type,
            "" if (value := earlier.get(spec.name, spec.default)) is None else to_text(value),
            spec.choices,
            may_be_empty=spec.type is ValueType.String and spec.default is not None,
        )
        for spec in plan.parameters.values()
    ]
