"""One execution with its graph and timeline, and stopping or retrying it."""

from itertools import islice

from flask import Response, jsonify, request
from flask.typing import ResponseReturnValue

from callstep.core.executions import Executions
from callstep.core.pipelines import Pipelines
from callstep.drawing.outline import Box
from callstep.drawing.svg import Mark, picture_of
from callstep.engine.records import ExecutionRecord, ExecutionStatus
from callstep.store.pipelines import DRAFT
from callstep.views.limits import view_limit
from callstep.views.status import Label, awaited_limits, view_execution, why_set_aside
from callstep.views.unread_queues import unread_queues
from callstep.web import marks
from callstep.web.forms import page_of
from callstep.web.marks import graph
from callstep.web.site import (
    Routes,
    committer,
    go_to,
    link,
    log_action,
    may_change,
    may_read,
    number_in_query,
    render,
    site,
)

routes = Routes()
_MOST_QUESTIONS = 3


@routes.get("/executions/<id>", may_read)
def execution(id: str) -> Response:
    seen = view_execution(committer(), id, children=False)
    head, picture = seen.execution, picture_of(seen.plan)
    by_name = {step.planned.name: step for step in seen.steps}

    def mark(box: Box) -> Mark:
        first = box.steps[0].name
        if not box.folded:
            return marks.step_mark(by_name[first], link("step", id=head.id, name=first))
        address = link("execution", id=head.id, box=first, _anchor="list")
        return marks.folded_mark([by_name[step.name] for step in box.steps], address)

    boxes = {box.steps[0].name: box for box in picture.outline.boxes}
    box, status = boxes.get(request.args.get("box", "")), request.args.get("status")
    in_box = [by_name[step.name] for step in box.steps] if box else seen.steps
    chosen = [step for step in in_box if not status or _filter_name(step.label) == status]
    asking = (step for step in seen.steps if step.label.status == "asking")
    limits = [head.places[-1].limit] if head.is_queued else []
    limits += awaited_limits(committer(), seen)
    return render(
        "execution.html",
        execution=head,
        can_start=Pipelines(committer()).get(head.pipeline).version != DRAFT,
        parameters=Executions(committer()).parameters(head),
        plan=seen.plan,
        set_aside=seen.set_aside and why_set_aside(seen.set_aside),
        graph=graph(picture, mark),
        box=box,
        status=status,
        tally=[(label, _filter_name(label), count) for label, count in marks.tally(in_box)],
        page=page_of(chosen),
        asking=list(islice(asking, _MOST_QUESTIONS)),
        unread=unread_queues(committer(), seen, site().is_read)[:_MOST_QUESTIONS],
        lines=[view_limit(committer(), it, execution=head.id) for it in limits[:_MOST_QUESTIONS]],
        stale="stale" in request.args,
        live=head.status is not ExecutionStatus.SUCCEEDED,
    )


@routes.get("/executions/<id>/parameters.json", may_read)
def parameters(id: str) -> Response:
    executions = Executions(committer())
    return jsonify(executions.parameters(executions.get(id)))


@routes.post("/executions/<id>/stop", may_change)
def stop(id: str) -> ResponseReturnValue:
    if _is_stale(head := Executions(committer()).get(id)):
        return go_to("execution", id=head.id, stale=1)
    head = Executions(committer()).stop(id, _once())
    log_action("stop", head.id)
    return go_to("execution", id=head.id)


@routes.post("/executions/<id>/retry", may_change)
def retry(id: str) -> ResponseReturnValue:
    if _is_stale(head := Executions(committer()).get(id)):
        return go_to("execution", id=head.id, stale=1)
    head = Executions(committer()).retry(id, request_token=_once())
    log_action("retry", head.id)
    return go_to("execution", id=head.id)


def _once() -> str:
    """The button names the round that its page showed, so a double click acts once."""
    return f"page:{number_in_query('round')}"


def _is_stale(head: ExecutionRecord) -> bool:
    """Say whether the execution was retried after the page with the button was made."""
    return head.retries != number_in_query("round")


def _filter_name(label: Label) -> str:
    return label.word.lower().replace(" ", "-")
