"""`callstep reply`: a person answers a step."""

import sys
from typing import Any

import click

from callstep.cli import arguments
from callstep.cli.follow import warn_if_no_worker
from callstep.cli.stores import find_execution, opened
from callstep.cli.summaries import gist, step_json
from callstep.cli.terminal import json_option, one_line, print_json, remark, say
from callstep.core.committer import Committer
from callstep.core.executions import Executions, login_name
from callstep.definition.plan import PlannedStep
from callstep.engine.replies import Verdict, cast_typed_outputs
from callstep.errors import Conflict, InvalidInput, NotFound
from callstep.messages import TOKEN, Reply, ReplyStatus
from callstep.phrases import listed, quoted
from callstep.views.status import view_steps


@click.command()
@click.argument("target", metavar="ID/STEP|TOKEN|TICKET")
@click.argument("step", required=False, metavar="")
@click.option(
    "-o",
    "--output",
    "typed",
    metavar="NAME=VALUE",
    multiple=True,
    callback=arguments.pairs,
    help="An output. May be repeated.",
)
@click.option(
    "--outputs",
    "document",
    metavar="JSON|FILE",
    callback=arguments.json_object,
    help="All the outputs, as an object.",
)
@click.option("--ask", is_flag=True, help="Ask for each output not given, and then to confirm.")
@click.option("--partial", is_flag=True, help="Allow declared outputs to be left out.")
@click.option("--fail", "reason", metavar="REASON", help="Fail the attempt, or refuse an approval.")
@click.option("--error", metavar="TYPE", help="With --fail: what retry policies match.")
@click.option("--by", metavar="NAME", help="Who answers. It is recorded beside your login name.")
@click.option("--heartbeat", is_flag=True, help="With a ticket: say that the work goes on.")
@click.option("--progress", type=click.FloatRange(0, 1), help="With --heartbeat: from 0 to 1.")
@click.option("--message", metavar="TEXT", help="With --heartbeat: a remark for people.")
@arguments.store_options
@json_option
def reply(
    target: str,
    step: str | None,
    typed: dict[str, str],
    document: dict[str, Any],
    ask: bool,
    partial: bool,
    reason: str | None,
    error: str | None,
    by: str | None,
    heartbeat: bool,
    progress: float | None,
    message: str | None,
    as_json: bool,
) -> None:
    """Answer a waiting step, such as an ApprovalStep, and record who did.

    An output that is misnamed, missing or of the wrong type is refused, and the step goes on
    waiting. With a TICKET from `context.defer()` it needs only SQS, and no store. Give - to read
    the ticket from standard input.
    """
    if target == "-":
        target = sys.stdin.read()
    outputs, as_text = arguments.given_outputs(typed, document)
    failing = reason is not None
    if failing and outputs:
        raise click.UsageError("A failure has no outputs: give --fail or outputs, not both.")
    if ask and (failing or document):
        raise click.UsageError("--ask goes with neither --fail nor --outputs.")
    if error is not None and not failing:
        raise click.UsageError("--error needs --fail REASON.")
    if by and by.startswith("-"):
        # In `--by $UNSET --fail=REASON`, the rejection would be taken for a name, and approve.
        raise click.UsageError(f"--by needs a name, but is followed by {quoted(by)}.")
    if not heartbeat and (progress, message) != (None, None):
        raise click.UsageError("--progress and --message need --heartbeat.")
    if heartbeat and (failing or outputs):
        raise click.UsageError("A heartbeat has no outputs, and is no failure.")
    if target.strip().startswith("callstep."):
        from callstep.cli import reply_by_ticket
        from callstep.handlers.deferred import send_reply

        if step or by or ask:
            raise click.UsageError("A ticket names its step, and takes no --by or --ask.")
        if heartbeat:
            send_reply(target, "Heartbeat", progress=progress, message=message)
        elif failing:
            send_reply(target, "Failed", reason=reason or "Its work failed.", error=error)
        else:
            send_reply(
                target, outputs=reply_by_ticket.outputs_for(target, outputs, as_text, partial)
            )
        status = "Heartbeat" if heartbeat else "Failed" if failing else "Succeeded"
        reply_by_ticket.say_sent(target, status, as_json)
        return
    if heartbeat:
        raise click.UsageError("--heartbeat needs a ticket from context.defer().")
    sender = f"{by} ({login_name()})" if by else login_name()
    with opened() as committer:
        executions = Executions(committer)
        token, id, step = _attempt(committer, *arguments.execution_and_step(target, step))
        planned = committer.plan(executions.get(id)).locate(step)[0]
        if ask:
            outputs, as_text = _asked(planned, step, outputs), True
        if not (failing or partial):
            _require_all(planned, outputs, as_text)
        answer = Reply(
            token,
            ReplyStatus.FAILED if failing else ReplyStatus.SUCCEEDED,
            outputs=outputs,
            reason=(reason or f"Failed by {sender}.") if failing else None,
            error=error,
            as_text=as_text,
            sender=sender,
        )
        verdict, execution = executions.reply(answer, refuse_bad_outputs=True)
        if verdict not in (Verdict.ACCEPTED, Verdict.REPEATED):
            raise Conflict(f"Too late: that attempt of step '{step}' timed out or was stopped.")
        [after] = view_steps(committer, id, [step]).steps
        if as_json:
            print_json({"execution": id, "verdict": verdict.value, "step": step_json(after)})
        else:
            repeated = "It had been answered before, so nothing has changed. "
            now = f"Step '{step}' of execution {id} is {after.record.status}. {gist(after)}"
            say((repeated if verdict is Verdict.REPEATED else "") + now.rstrip())
        if not execution.status.ended:
            warn_if_no_worker(committer)


def _attempt(committer: Committer, target: str, step: str | None) -> tuple[str, str, str]:
    """The token, the execution's id and the step."""
    if step:
        id = find_execution(committer, target).id
        return Executions(committer).token_of(id, step), id, step
    if not TOKEN.fullmatch(target):
        raise click.UsageError(
            "Give a token of 10 letters or digits, a ticket, or ID/STEP as "
            "`callstep list --waiting` shows."
        )
    if place := committer.store.executions.locate([target])[0]:
        return target, *place
    raise NotFound("No step has this token.")


def _asked(planned: PlannedStep, step: str, given: dict[str, Any]) -> dict[str, Any]:
    outputs = dict(given)
    for name, kind in planned.declared_outputs.items():
        while name not in outputs:
            question = one_line(f"{name} ({kind})")
            text = click.prompt(question, default="", show_default=False, err=True)
            try:
                cast_typed_outputs(planned, {name: text}, as_text=True)
                outputs[name] = text
            except InvalidInput as error:
                remark(str(error))
    click.confirm(f"Let step '{step}' succeed?", abort=True, err=True)
    return outputs


def _require_all(planned: PlannedStep, outputs: dict[str, Any], as_text: bool) -> None:
    """An answer is final, and a forgotten output would only fail the step that reads it."""
    given = cast_typed_outputs(planned, outputs, as_text)
    if missing := [
        f"{name} ({kind})" for name, kind in planned.outputs.items() if name not in given
    ]:
        raise InvalidInput(
            f"Step '{planned.name}' also declares: {listed(missing)}. "
            "Give each with -o NAME=VALUE, "
            "or add --partial to leave them out."
        )
