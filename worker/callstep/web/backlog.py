"""What needs attention across executions: waiting steps, and dead letters."""

from collections import defaultdict
from contextlib import suppress

from flask import Response

from callstep.engine.records import ExecutionRecord
from callstep.errors import Damaged, DefinitionError, InvalidInput, NotFound
from callstep.store.executions import StepId
from callstep.views.dead_letters import dropped_note, view_letter
from callstep.views.status import StepView, view_steps
from callstep.web.forms import PAGE_SIZE, Page, found_from, window
from callstep.web.site import Routes, committer, may_read, number_in_query, render, user

routes = Routes()
_LETTERS_PER_PAGE = 20
_SEARCH_BATCH = 1000
_LONGEST_SEARCH = 20 * _SEARCH_BATCH


@routes.get("/waiting", may_read)
def waiting() -> Response:
    executions = committer().store.executions
    page = window(executions.count_waiting())
    places = [place for place, _ in executions.waiting(PAGE_SIZE, page.start)]
    return render("waiting.html", rows=_reports(places), page=page, approvals=False, live=True)


@routes.get("/approvals", may_read)
def approvals() -> Response:
    page = _search_approvals(number_in_query("from"))
    rows = _reports(list(page.items))
    return render("waiting.html", rows=rows, page=page, approvals=True, live=True)


@routes.get("/dead-letters", may_read)
def dead_letters() -> Response:
    kept, role = committer().store.dead_letters, user().role
    page = window(kept.count(), _LETTERS_PER_PAGE)
    letters = [
        view_letter(committer(), letter, show_tokens=bool(role and role.sees_tokens))
        for letter in kept.newest(_LETTERS_PER_PAGE, page.start)
    ]
    note = dropped_note(dropped) if (dropped := kept.dropped()) else None
    return render("dead_letters.html", letters=letters, page=page, note=note)


def _search_approvals(start: int) -> Page[StepId]:
    """No index has approvals alone, so this reads the waiting steps, up to a limit for one page."""
    executions = committer().store.executions
    found: list[StepId] = []
    for offset in range(start, start + _LONGEST_SEARCH, _SEARCH_BATCH):
        places = [place for place, _ in executions.waiting(_SEARCH_BATCH, offset)]
        plans = {}
        for id, head in executions.heads({id for id, _ in places}).items():
            with suppress(DefinitionError, InvalidInput, NotFound):  # It is set aside, or gone.
                plans[id] = committer().plan(head)
        for position, (id, step) in enumerate(places, offset):
            if id in plans and plans[id].locate(step)[0].kind.asks_person:
                if len(found) == PAGE_SIZE:
                    return found_from(start, found, position)
                found.append((id, step))
        if len(places) < _SEARCH_BATCH:
            return found_from(start, found, None)
    return found_from(start, found, start + _LONGEST_SEARCH)


def _reports(places: list[StepId]) -> list[tuple[ExecutionRecord, StepView]]:
    """In the order given, without the steps that have stopped waiting since."""
    names = defaultdict(list)
    for id, step in places:
        names[id].append(step)
    found = {}
    for id, steps in names.items():
        with suppress(Damaged, DefinitionError, InvalidInput, NotFound):
            seen = view_steps(committer(), id, steps)
            for each in (each for each in seen.steps if each.record.open_attempt):
                found[id, each.record.name] = seen.execution, each
    return [found[place] for place in places if place in found]
