"""A person answers a waiting step: an approval, or any other in its handler's place."""

from collections.abc import Mapping

from flask import Response, abort, request
from flask.typing import ResponseReturnValue

from callstep.core.executions import Executions
from callstep.engine.records import Attempt
from callstep.engine.replies import Verdict
from callstep.errors import Conflict, InvalidInput, NotFound
from callstep.messages import TOKEN, Reply, ReplyStatus
from callstep.phrases import shortened
from callstep.views.status import ExecutionView
from callstep.web import sessions
from callstep.web.forms import Field, fill, output_fields, restore
from callstep.web.site import (
    Routes,
    committer,
    go_to,
    log_action,
    may_reply,
    render,
    site,
    user,
)
from callstep.web.steps import one_step, step_page

routes = Routes()
_LONGEST_NAME = 80


@routes.get("/answer", may_reply)
def token() -> Response:
    return render("token.html")


@routes.post("/answer", may_reply)
def find_token() -> ResponseReturnValue:
    site().check_guesses()
    typed = request.form.get("token", "").strip()
    if not (place := TOKEN.fullmatch(typed) and committer().store.executions.locate([typed])[0]):
        site().guesses.wrong(request.remote_addr)
        return render("token.html", 404, problem="No step has this token.")
    return go_to("answer_form", id=place[0], name=place[1], ticket=sessions.attempt_id(typed))


@routes.get("/executions/<id>/steps/<name>/answer", may_reply)
def answer_form(id: str, name: str) -> Response:
    return _answer_page(*_ticketed(id, name))


def _show_again(
    message: str, id: str, name: str, fields: list[Field] | None = None, status: int = 409
) -> Response:
    """Show the form as it was sent. If it now belongs to another attempt, say that first."""
    seen, attempt = _ticketed(id, name)
    [step] = seen.steps
    fields = fields or restore(output_fields(step.planned), request.form)
    if attempt.outcome and step.record.open_attempt:
        status, message = (
            409,
            (
                f"Your answer was not used: attempt {step.record.attempts.index(attempt) + 1} had "
                f"ended, and attempt {step.record.attempt_count} has begun. "
            )
            + (
                "This form now answers the new one, so check it again."
                if user().may_read
                else "Ask for a link to the new one."
            ),
        )
    elif attempt.outcome and status != 409:
        status, message = 409, "Your answer was not used: the attempt had ended."
    if user().may_read:
        return step_page(seen, status, fields, request.form, message)
    return _answer_page(seen, attempt, status, fields, message)


@routes.post("/executions/<id>/steps/<name>/answer", may_reply, _show_again)
def answer(id: str, name: str) -> ResponseReturnValue:
    seen, attempt = _ticketed(id, name)
    fields = output_fields(seen.steps[0].planned)
    try:
        _send(attempt, fields, request.form)
    except (InvalidInput, Conflict) as error:
        return _show_again(
            str(error), id, name, fields, 409 if isinstance(error, Conflict) else 400
        )
    log_action("answer", seen.execution.id, step=name)
    if user().may_read:
        return go_to("step", id=id, name=name)
    return go_to("answer_form", id=id, name=name, ticket=sessions.attempt_id(attempt.token))


def _ticketed(id: str, name: str) -> tuple[ExecutionView, Attempt]:
    """Without the ticket, a key that may not read learns nothing, not even what exists."""
    try:
        seen = one_step(id, name)
        attempt = sessions.attempt_of(seen.steps[0].record, request.args.get("ticket", ""))
    except NotFound:
        attempt = None
    if attempt is None:
        abort(404, "This link belongs to no step. It may be cut short, or its execution deleted.")
    return seen, attempt


def _send(attempt: Attempt, fields: list[Field], form: Mapping[str, str]) -> None:
    decision, reason = form.get("decision"), form.get("reason", "").strip()
    outputs = fill(fields, form)  # First, so that a form that is refused keeps what was typed.
    if decision != "approve":
        for field in fields:
            field.problem = ""  # Only an approval needs outputs.
    if decision == "reject":
        reason = reason or f"Rejected by {_sender(form)}."
        reply = Reply(attempt.token, ReplyStatus.FAILED, reason=reason, sender=_sender(form))
    elif decision != "approve":
        raise InvalidInput("Your answer was not sent. Press the button for your decision.")
    elif reason:
        raise InvalidInput(
            "Your answer was not sent: it would let the step succeed, but it gives a reason to "
            "fail it. Clear the reason, or press the button below the reason."
        )
    elif outputs is not None:
        reply = Reply(
            attempt.token,
            ReplyStatus.SUCCEEDED,
            outputs=outputs,
            as_text=True,
            sender=_sender(form),
        )
    else:
        raise InvalidInput("Your answer was not sent.")
    # Even a repeat is refused: it may be a second person's, with other outputs.
    verdict, _ = Executions(committer()).reply(reply, refuse_bad_outputs=True)
    if verdict is Verdict.REPEATED:
        raise Conflict("This attempt already had an answer, so this one changed nothing.")
    if verdict is not Verdict.ACCEPTED:
        raise Conflict("Your answer was not used: the attempt had timed out or been stopped.")


def _sender(form: Mapping[str, str]) -> str:
    """Without keys, a name is only what the person says."""
    name = shortened(" ".join(form.get("name", "").split()), _LONGEST_NAME)
    return user().key_id or f"{name or 'someone'} (not signed in)"


def _answer_page(
    seen: ExecutionView,
    attempt: Attempt,
    http_status: int = 200,
    fields: list[Field] | None = None,
    problem: str = "",
) -> Response:
    return render(
        "answer.html",
        http_status,
        execution=seen.execution,
        step=seen.steps[0],
        attempt=attempt,
        ticket=sessions.attempt_id(attempt.token),
        fields=fields or output_fields(seen.steps[0].planned),
        form=request.form,
        problem=problem,
    )
