"""The schedules, one schedule, and pausing, resuming and backfilling it.

A schedule's name is in the query, since one such as ".." cannot be part of a path.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from flask import Response, request
from flask.typing import ResponseReturnValue

from callstep.core.schedules import Backfill, Schedules
from callstep.errors import Conflict, InvalidInput
from callstep.store.schedules import ScheduleEntry, ScheduleRecord, ScheduleState
from callstep.times import to_iso
from callstep.views.schedules import ScheduleView, state_label, view_schedules
from callstep.web.forms import page_of
from callstep.web.site import Routes, committer, go_to, log_action, may_change, may_read, render

routes = Routes()
_LIST_QUERY = ("search", "pipeline", "status", "from")


@routes.get("/schedules", may_read)
def schedules() -> Response:
    search, status = request.args.get("search", "").strip(), request.args.get("status")
    pipeline, store = request.args.get("pipeline"), committer().store.schedules
    found = [
        entry
        for entry in store.entries()
        if search.casefold() in f"{entry.pipeline} {entry.name}".casefold()
        and (not pipeline or entry.pipeline == pipeline)
    ]
    counts = Counter(entry.state for entry in found)
    page = page_of(_in_order([it for it in found if not status or it.state.lower() == status]))
    return render(
        "schedules.html",
        rows=view_schedules(committer(), store.read(page.items)),
        page=page,
        tally=[(state_label(it), it.lower(), counts[it]) for it in ScheduleState if counts[it]],
        query={name: text for name in _LIST_QUERY if (text := request.args.get(name))},
        live=True,
    )


@routes.get("/pipelines/<name>/schedule", may_read)
def schedule(name: str) -> Response:
    return render("schedule.html", seen=_view(name), live=True)


@routes.post("/pipelines/<name>/schedule/pause", may_change)
def pause(name: str) -> ResponseReturnValue:
    return _back("pause", Schedules(committer()).pause(name, request.args.get("schedule")))


@routes.post("/pipelines/<name>/schedule/resume", may_change)
def resume(name: str) -> ResponseReturnValue:
    return _back("resume", Schedules(committer()).resume(name, request.args.get("schedule")))


@routes.get("/pipelines/<name>/schedule/backfill", may_change)
def backfill_form(name: str) -> Response:
    return _preview(name, request.args)


def _show_again(problem: str, name: str) -> Response:
    return _preview(name, request.form, problem)


@routes.post("/pipelines/<name>/schedule/backfill", may_change, _show_again)
def backfill(name: str) -> ResponseReturnValue:
    form = request.form
    try:
        planned = _plan(name, form.get("first", ""), form.get("until", ""))
        if planned.missing and form.get("shown") != _digest(planned):
            raise Conflict("Nothing was started, as this list has changed. Check it again.")
        started = Schedules(committer()).backfill(planned)
    except (InvalidInput, Conflict) as error:
        return _show_again(str(error), name)
    log_action("backfill", pipeline=name, schedule=planned.record.name, started=len(started))
    return go_to("executions", pipeline=name)


def _in_order(entries: Sequence[ScheduleEntry]) -> list[ScheduleEntry]:
    """Put failing schedules first. A pause moves no other row."""
    failing = ScheduleState.FAILING
    return sorted(entries, key=lambda it: (it.state is not failing, it.pipeline, it.name))


def _view(pipeline: str) -> ScheduleView:
    record = Schedules(committer()).get(pipeline, request.args.get("schedule"))
    return view_schedules(committer(), [record])[0]


def _back(action: str, record: ScheduleRecord) -> ResponseReturnValue:
    """Log a button's action, and return to the page that had the button."""
    log_action(action, pipeline=record.pipeline, schedule=record.name)
    if (page := request.form.get("back")) == "schedules":
        return go_to(page, **{name: request.form.get(name) for name in _LIST_QUERY})
    if page == "pipeline":
        return go_to(page, name=record.pipeline)
    return go_to("schedule", name=record.pipeline, schedule=record.name)


def _plan(pipeline: str, first: str, last: str) -> Backfill:
    return Schedules(committer()).plan_backfill(pipeline, request.args.get("schedule"), first, last)


def _preview(pipeline: str, typed: Mapping[str, str], problem: str = "") -> Response:
    seen, first, last = _view(pipeline), typed.get("first", ""), typed.get("last", "")
    values: dict[str, Any] = {"planned": None, "first": first, "last": last}
    try:
        if first or last:
            planned = _plan(pipeline, first, last)
            # The span ends where it did for the preview, whatever becomes due meanwhile.
            values |= {"planned": planned, "until": to_iso(planned.last), "shown": _digest(planned)}
    except InvalidInput as error:
        problem = str(error)
    return render("backfill.html", 400 if problem else 200, seen=seen, problem=problem, **values)


def _digest(planned: Backfill) -> str:
    return hashlib.sha256(ascii((planned.record.schedule, planned.missing)).encode()).hexdigest()
