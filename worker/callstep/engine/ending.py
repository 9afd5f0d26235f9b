"""Decides how an execution ends, and gives its on-failure steps their turn before it does."""

from callstep.engine.records import ExecutionStatus
from callstep.engine.transaction import Transaction
from callstep.phrases import shortened


def awaits_on_failure(tx: Transaction) -> bool:
    """Say whether the main steps have settled, and the on-failure steps have yet to learn that."""
    execution = tx.execution
    return bool(tx.plan.on_failure) and not (execution.unsettled or execution.ending)


def begin_on_failure(tx: Transaction) -> None:
    """Fix the ending, and make the first on-failure steps ready. They run if it is Failed."""
    execution = tx.execution
    execution.ending, execution.reason, execution.failed_step = _decide(tx)
    execution.stops_before_ending, execution.unsettled = execution.stops, len(tx.plan.on_failure)
    if execution.ending is ExecutionStatus.FAILED:
        tx.note_execution("failing", f"Its on-failure steps run. {execution.reason}")
    roots = [step.name for step in tx.plan.on_failure if not step.upstream]
    tx.assume_untouched(roots)
    tx.ready.extend(roots)


def final_status(tx: Transaction) -> ExecutionStatus:
    """Give the status of an execution whose steps have all settled, and set its reason."""
    if tx.execution.ending:
        return tx.execution.ending
    status, tx.execution.reason, _ = _decide(tx)
    return status


def _decide(tx: Transaction) -> tuple[ExecutionStatus, str | None, str | None]:
    """Give the status, the reason and the failed step that follow from the main steps."""
    execution = tx.execution
    stopping = execution.status is ExecutionStatus.STOPPING
    culprit = next(iter(execution.unhandled), execution.first_failed)
    if (
        execution.halted_by
        and not tx.step(execution.halted_by).handled
        and not tx.plan.locate(execution.halted_by)[0].loop
    ):
        culprit = execution.halted_by
    if culprit:
        handled = not (execution.unhandled_count or stopping or execution.halted_by)
        status = ExecutionStatus.COMPLETED_WITH_FAILURES if handled else ExecutionStatus.FAILED
        detail = shortened(tx.step(culprit).reason or "", 2048)
        return status, f"Step '{culprit}' failed" + (f": {detail}" if detail else "."), culprit
    if stopping:
        return ExecutionStatus.STOPPED, execution.reason, None
    if stopped := execution.first_stopped:
        return ExecutionStatus.STOPPED, f"Step '{stopped}' was stopped by its handler.", None
    return ExecutionStatus.SUCCEEDED, None, None
