"""The list of executions: filtered and paged, or searched by id or name."""

from datetime import UTC, date, datetime, time
from itertools import islice
from typing import Any

from flask import Response, abort, request
from flask.typing import ResponseReturnValue

from callstep.core.executions import execution_id
from callstep.engine.records import ExecutionRecord, ExecutionStatus
from callstep.phrases import listed, unquoted
from callstep.store.backend import FAR
from callstep.times import DAY, from_datetime
from callstep.views.listing import in_start_order
from callstep.views.parameters import brief_parameters
from callstep.web.forms import PAGE_SIZE, page_of
from callstep.web.site import Routes, committer, go_to, may_read, number_in_query, render

routes = Routes()
_QUEUED = "queued"
_STATUSES = {status.lower(): status for status in ExecutionStatus} | {
    _QUEUED: ExecutionStatus.EXECUTING
}
_LONGEST_SEARCH = 10_000  # No index has the names, so a search reads the newest executions.


@routes.get("/executions", may_read)
def executions() -> ResponseReturnValue:
    store, filters = committer().store.executions, _filters()
    if wanted := unquoted(request.args.get("id", "")):
        return _search(wanted, filters)
    if request.args.get("status", "").lower() == _QUEUED:
        return _queued(filters["pipeline"], filters["since"], filters["until"])

    def beyond(place: tuple[int, str] | None, descending: bool, most: int) -> list[ExecutionRecord]:
        found = in_start_order(store, **filters, after=place, descending=descending, page=most + 2)
        return list(islice(found, most))

    last, first = _place("before", "last"), _place("after", "first")
    newer = beyond(first, False, PAGE_SIZE + 1) if first else []
    if len(newer) > PAGE_SIZE:
        last = newer[-1].created_at, newer[-1].id
    rows = beyond(last, True, PAGE_SIZE + 1)
    return _page(
        rows[:PAGE_SIZE],
        count=store.count(**filters),
        has_older=len(rows) > PAGE_SIZE,
        has_newer=last is not None,
        live=True,
    )


def _queued(pipeline: str | None, since: int, until: int) -> Response:
    """Show the queued executions, the next to run first."""
    store = committer().store
    ids = store.limits.queued_ids(pipeline)
    if (since, until) != (-FAR, FAR):
        ids = [
            id for id, it in store.executions.heads(ids).items() if since <= it.created_at <= until
        ]
    page = page_of(ids)
    rows = list(store.executions.heads(page.items).values())
    return _page(rows, count=len(ids), line=page, live=True)


def _search(wanted: str, filters: dict[str, Any]) -> ResponseReturnValue:
    store = committer().store.executions
    if found := store.read(execution_id(wanted)):
        return go_to("execution", id=found[0].id)
    newest = islice(in_start_order(store, **filters), _LONGEST_SEARCH)
    if (text := wanted.casefold()) == "latest":
        rows = list(islice(newest, 1))
    else:
        rows = [it for it in newest if text in (it.display_name or "").casefold() or text in it.id]
    if len(rows) == 1:
        return go_to("execution", id=rows[0].id)
    limit = _LONGEST_SEARCH if store.count(**filters) > _LONGEST_SEARCH else None
    return _page(
        rows[:PAGE_SIZE], 200 if rows else 404, count=len(rows), search=wanted, limit=limit
    )


def _page(rows: list[ExecutionRecord], http_status: int = 200, **values: Any) -> Response:
    return render(
        "executions.html",
        http_status,
        rows=rows,
        given=brief_parameters(committer(), rows),
        query=request.args,
        pipelines=committer().store.pipelines.names(),
        statuses=list(ExecutionStatus),
        **{"search": "", "limit": None, "line": None, "has_older": False, "has_newer": False}
        | values,
    )


def _filters() -> dict[str, Any]:
    status = request.args.get("status", "").lower()
    if status and status not in _STATUSES:
        abort(400, f"An execution's status is one of {listed([*ExecutionStatus, 'Queued'])}.")
    since, until = _day("since"), _day("until")
    return {
        "pipeline": request.args.get("pipeline") or None,
        "status": _STATUSES.get(status),
        "since": -FAR if since is None else since,
        "until": FAR if until is None else until + DAY - 1,
    }


def _place(moment: str, id: str) -> tuple[int, str] | None:
    """Read a place in the list from the address: when an execution started, and its id."""
    return (number_in_query(moment), request.args[id]) if id in request.args else None


def _day(name: str) -> int | None:
    if not (text := request.args.get(name, "").strip()):
        return None
    try:
        return from_datetime(datetime.combine(date.fromisoformat(text), time(), UTC))
    except ValueError:
        abort(400, f"In the address, '{name}' must be a day such as 2026-03-31.")
