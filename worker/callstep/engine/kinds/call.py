"""A step that calls out takes its outputs from the cache, or makes attempts until one ends it."""

import json
from typing import Any

from callstep.definition.job_routes import queue_for
from callstep.definition.plan import PlannedStep
from callstep.definition.types import StepExceptionTypeEnum
from callstep.engine import attempts, cache, last_outputs, lookups
from callstep.engine.kinds import STOPPED, Behaviour
from callstep.engine.records import Outcome, StepRecord, StepStatus, WaitReason
from callstep.engine.resolver import Resolver
from callstep.engine.transaction import Transaction
from callstep.times import spoken


class _Call(Behaviour):
    def start(
        self, tx: Transaction, record: StepRecord, step: PlannedStep, resolver: Resolver
    ) -> None:
        tx.load(output.step for output in step.reads if step.loop is None)
        record.target = resolver.text(step.target)
        arguments = resolver.resolve(step.arguments)
        if job := step.kind.job:
            record.target = queue_for(tx.execution.job_routes or {}, job.instance_type(arguments))
        record.arguments, record.fetched = arguments, None
        if uris := cache.files_to_check(record, step):
            lookups.begin(tx, record, WaitReason.INPUT_FILES, uris=uris)
        else:
            _reuse_or_request(tx, record, step)

    def on_timer(
        self, tx: Transaction, record: StepRecord, step: PlannedStep, watermark: int
    ) -> None:
        if (attempt := record.open_attempt) is None:
            attempts.begin(tx, record, step)  # The pause before a retry is over.
        elif (record.due or 0) > watermark:
            return  # A reply that was sent in time may still be in the queue.
        elif record.status is StepStatus.STOPPING:
            reason = "It was stopped, and did not answer in the grace period."
            attempts.stop(tx, record, step, reason)
        else:
            _, missing, span = attempts.deadline(step, attempt)
            reason = f"It timed out: {missing} within {spoken(span)}."
            attempts.cancel_request(tx, record, step, attempt)
            timeout = StepExceptionTypeEnum.TIMEOUT
            attempts.fail(tx, record, step, reason, timeout, Outcome.TIMED_OUT)

    def stop(self, tx: Transaction, record: StepRecord, step: PlannedStep, grace: int) -> None:
        if (attempt := record.open_attempt) is None:
            tx.settle(record, StepStatus.STOPPED, STOPPED)
        elif attempts.cancel_request(tx, record, step, attempt):
            record.status, record.due = StepStatus.STOPPING, tx.now + grace
            tx.note(record, "stopping", "Its handler was asked to stop.")
        else:
            attempts.stop(tx, record, step, STOPPED)


BEHAVIOUR = _Call()


def after_file_check(
    tx: Transaction, record: StepRecord, reason: WaitReason | None, found: Any, problem: str | None
) -> None:
    """Go on now that the input files, or the cached artifacts, have been checked."""
    step, _ = tx.plan.locate(record.name)
    if problem:
        record.outputs = record.cached_from = None
        tx.note(record, "cache-miss", problem)
        attempts.begin(tx, record, step)
    elif reason is WaitReason.INPUT_FILES:
        record.input_files = found
        _reuse_or_request(tx, record, step)
    else:
        _succeed_from_cache(tx, record, step)


def _reuse_or_request(tx: Transaction, record: StepRecord, step: PlannedStep) -> None:
    if (entry := cache.look_up(tx, record, step)) is None:
        attempts.begin(tx, record, step)
        return
    record.outputs, record.cached_from = entry.outputs, entry.execution_arn
    tx.bytes_used += len(json.dumps([dict(record.arguments or {}), entry.outputs]))
    if uris := cache.output_files(entry.outputs, step):
        lookups.begin(tx, record, WaitReason.ARTIFACTS, uris=uris, digest=entry.artifacts or "")
    else:
        _succeed_from_cache(tx, record, step)


def _succeed_from_cache(tx: Transaction, record: StepRecord, step: PlannedStep) -> None:
    source = (record.cached_from or "").rpartition("/")[2]
    tx.note(record, "cache-hit", f"The outputs are those of execution {source}.")
    last_outputs.remember(tx, record, step)
    tx.settle(record, StepStatus.SUCCEEDED)
