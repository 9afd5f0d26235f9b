"""A Fail step fails at once, and from then on only clean-up starts."""

from callstep.definition.plan import PlannedStep
from callstep.engine.casts import to_text
from callstep.engine.kinds import Behaviour
from callstep.engine.records import StepRecord, StepStatus, Work, WorkKind
from callstep.engine.resolver import Resolver
from callstep.engine.transaction import Transaction


class _Fail(Behaviour):
    def start(
        self, tx: Transaction, record: StepRecord, step: PlannedStep, resolver: Resolver
    ) -> None:
        self.fail_to_start(tx, record, to_text(resolver.resolve(step.arguments)))

    def fail_to_start(self, tx: Transaction, record: StepRecord, reason: str) -> None:
        if tx.plan.pools and not tx.execution.halted_by:
            tx.work.append(Work(WorkKind.STOP))  # It finds the steps that wait for a place.
        tx.execution.halted_by = tx.execution.halted_by or record.name
        tx.settle(record, StepStatus.FAILED, reason)


BEHAVIOUR = _Fail()
