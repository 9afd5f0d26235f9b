"""The commit loop: read executions, let the engine decide, write, and repeat on a conflict."""

import logging
import random
import string
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import compress
from typing import Any

import attrs

from callstep import logs
from callstep.clock import Clock, wall_clock
from callstep.core.group_commit import GroupCommit
from callstep.core.notifications import has_ended, notifications_of
from callstep.definition.plan import Plan
from callstep.engine.events import Event, ReplyReceived, Start, StepEvent, Stop, TimerFired, apply
from callstep.engine.records import ExecutionRecord
from callstep.engine.replies import Verdict
from callstep.engine.tasks import OutboxTask
from callstep.engine.transaction import Budget, Transaction
from callstep.errors import Damaged, DefinitionError, InvalidInput, NotFound, Unreachable
from callstep.messages import Reply
from callstep.phrases import quoted
from callstep.randomness import random_bytes
from callstep.settings import Settings
from callstep.store import StateStore
from callstep.store.backend import Write
from callstep.store.outcomes import note_end
from callstep.store.pipelines import PipelineRecord, note_start
from callstep.store.snapshot import Outdated, Snapshot
from callstep.times import SECOND

LEASE = 5 * SECOND  # on outbox entries, timers and received replies; renewed while they are held
_TOKEN_ALPHABET = string.ascii_letters + string.digits
_STRIPES = 64


def new_token() -> str:
    return spelled(int.from_bytes(random_bytes()), _TOKEN_ALPHABET, 10)


def spelled(number: int, alphabet: str, length: int) -> str:
    text, base = "", len(alphabet)
    for _ in range(length):
        number, digit = divmod(number, base)
        text += alphabet[digit]
    return text


@attrs.frozen
class NewExecution:
    execution: ExecutionRecord  # its head, before anything has happened
    start: Start  # its first event
    pipeline: PipelineRecord  # as it was read; the write expects it to be unchanged
    also: Write | None = None  # what is written with it, or not at all


@attrs.define
class Committed:
    """What came of some events."""

    results: list[Any]  # for each event, its verdict or the exception that it raised
    executions: dict[str, ExecutionRecord] = attrs.Factory(dict)  # as they are now, by id
    held: list[OutboxTask] = attrs.Factory(list)  # new tasks that are leased to the caller


@attrs.define
class _Round:
    """One call of `commit`, while it goes on."""

    committed: Committed  # what has come of it so far
    pending: dict[str, dict[int, Event]]  # by execution, and then by position
    hold: bool  # whether new tasks are leased to the caller
    resuming: bool  # whether these are the last events kept for an execution that is set aside
    conflicts: int = 0  # how often another commit came first

    def finish(self, id: str, positions: Iterable[int], error: Exception | None = None) -> None:
        for position in list(positions):
            del self.pending[id][position]
            if error:
                self.committed.results[position] = error
        if not self.pending[id]:
            del self.pending[id]


@attrs.frozen
class _Decision:
    tx: Transaction  # with the events applied
    positions: list[int]  # of those events
    write: Write  # what stores it


@attrs.define(eq=False)
class Committer:
    """Joins the engine to a store. Every change to an execution goes through here."""

    store: StateStore  # where the executions are
    settings: Settings  # of this process
    clock: Clock = wall_clock  # virtual in the test kits
    new_token: Callable[[], str] = new_token  # predictable in the test kits
    budget: Budget = attrs.Factory(Budget)  # of one execution in one commit
    # Where nothing runs in the background, as in the test kit, `wait()` has this do the work.
    before_wait: Callable[[str], object] | None = None
    # Replies that come by HTTP or from Python, each with its `refuse_bad_outputs`.
    replies: GroupCommit[tuple[Reply, bool], tuple[Verdict, ExecutionRecord]] = attrs.field(
        factory=GroupCommit, init=False
    )
    # Threads of one process take turns on an execution, which is cheaper than conflicting.
    _turns: list[threading.Lock] = attrs.Factory(
        lambda: [threading.Lock() for _ in range(_STRIPES)]
    )

    def plan(self, execution: ExecutionRecord) -> Plan:
        return self.store.pipelines.plan(execution.pipeline, execution.definition)

    def create(self, executions: Sequence[NewExecution]) -> list[bool]:
        """Commit new executions. One is not made if its id is taken or its pipeline has changed.

        If the start of any raises, none is made.
        """
        transactions, writes = [], []
        for new in executions:
            snapshot = self.store.executions.new(head := new.execution)
            try:
                apply(tx := self._transaction(snapshot), new.start)
            except InvalidInput as error:
                if len(executions) > 1:
                    error.add_note(f"The refused start has: {quoted(new.start.parameters, 500)}")
                raise
            write = self._write_of(snapshot, tx, None)
            note_start(write, new.pipeline, head.version, head.arn)
            if new.also:
                write.include(new.also)
            transactions.append(tx)
            writes.append((head.id, write))
        made = self.store.slices.create(writes, self.clock(), self.budget.bytes)
        for tx in compress(transactions, made):
            _log_history(tx)
        return made

    def commit_one(self, event: Event) -> tuple[Verdict | None, ExecutionRecord]:
        """Commit an event, and give its verdict and the execution, or raise its error."""
        committed = self.commit([event])
        if isinstance(result := committed.results[0], Exception):
            raise result
        return result, committed.executions[event.execution]

    def commit(
        self, events: Sequence[Event], hold: bool = False, resuming: bool = False
    ) -> Committed:
        """Commit events, in as few writes as the budget allows. One that raises costs no other.

        With `hold`, the tasks that result are leased to the caller, who must perform them.
        """
        work = _Round(Committed([None] * len(events)), {}, hold, resuming)
        for position, event in enumerate(events):
            work.pending.setdefault(event.execution, {})[position] = event
        with self._turn(work.pending):
            while work.pending:
                conflicts = work.conflicts
                self._try(work)
                if work.conflicts > max(conflicts, 2):
                    time.sleep(random.uniform(0, min(0.001 * work.conflicts, 0.02)))
        return work.committed

    def _transaction(self, snapshot: Snapshot) -> Transaction:
        head = snapshot.execution
        try:
            plan = self.plan(head)
        except (DefinitionError, InvalidInput, NotFound) as error:
            problem = "Its definition is damaged, or needs a newer release of Callstep."
            raise Damaged(f"{problem} {error}") from None
        return Transaction(plan, head, snapshot, self.clock(), self.new_token, self.budget)

    def _write_of(self, snapshot: Snapshot, tx: Transaction, held_until: int | None) -> Write:
        """Give the write that stores a transaction, with its metrics and its notifications."""
        write = snapshot.write(tx.change, tx.now, held_until)
        if tx.execution.ended_at is not None and has_ended(tx):
            note_end(write, tx.execution)
        if self.store.notifications.are_wanted(tx.now):
            for notification in notifications_of(tx, snapshot.stored_status):
                self.store.notifications.add(write, notification)
        return write

    def _try(self, work: _Round) -> None:
        """Read, decide and write once for each execution that has events pending."""
        snapshots = self.store.executions.snapshots(
            {
                id: {each.step for each in events.values() if isinstance(each, StepEvent)}
                for id, events in work.pending.items()
            }
        )
        batch: list[_Decision] = []
        size = rows = 0
        for id, events in list(work.pending.items()):
            if id not in snapshots:
                work.finish(id, events, missing_execution(id))
            elif decision := self._decide(work, id, snapshots.pop(id)):
                batch.append(decision)
                size, rows = size + decision.write.size, rows + len(decision.tx.change.steps)
                if size >= self.budget.bytes or rows >= 2 * self.budget.steps:
                    self._write(work, batch)
                    batch, size, rows = [], 0, 0
        self._write(work, batch)

    def _decide(self, work: _Round, id: str, snapshot: Snapshot) -> _Decision | None:
        """Apply events until the commit is full. Give None if there is nothing to write yet."""
        events, applied = work.pending[id], []
        suspects = list(events)
        try:
            tx = self._transaction(snapshot)
            for position, event in events.items():
                suspects = [position]
                if isinstance(event, TimerFired) and snapshot.is_set_aside and not work.resuming:
                    event = attrs.evolve(event, watermark=0)  # A timely reply may be parked.
                if isinstance(event, Stop) and work.conflicts:
                    tx.steps_searched = self.budget.steps  # The mark alone is quick enough to win.
                work.committed.results[position] = apply(tx, event)
                applied.append(position)
                if tx.is_full:
                    break
            suspects = applied
            if tx.change:
                # Deciding may have taken long, so the lease counts from now.
                held_until = self.clock() + LEASE if work.hold else None
                write = self._write_of(snapshot, tx, held_until)
                write.frees_space = all(isinstance(events[each], Stop) for each in applied)
                return _Decision(tx, applied, write)
            work.committed.executions[id] = tx.execution
            work.finish(id, applied)
        except Unreachable:
            raise
        except Exception as error:
            if isinstance(error, Outdated) or snapshot.is_outdated():
                work.conflicts += 1
            elif (
                isinstance(events[suspects[0]], Stop)
                and isinstance(error, Damaged)
                and not work.conflicts
            ):
                work.conflicts = 1  # Then the mark is written alone.
            elif self._has_lost_its_token(events[suspects[0]]):
                work.finish(id, suspects[:1], MissingExecution("No step has this token."))
            else:
                work.finish(id, suspects, error)
        return None

    def _has_lost_its_token(self, event: Event) -> bool:
        """Say whether a reply is for a deleted execution, whose id a new one has taken."""
        locate = self.store.executions.locate
        return isinstance(event, ReplyReceived) and locate([event.reply.token]) == [None]

    def _write(self, work: _Round, batch: list[_Decision]) -> None:
        try:
            answers = self.store.backend.write([decision.write for decision in batch])
        except Unreachable:
            raise
        except Exception as error:
            if not batch:
                raise
            if len(batch) == 1:
                return work.finish(batch[0].tx.execution.id, batch[0].positions, error)
            for decision in batch:  # To find the one at fault.
                self._write(work, [decision])
            return None
        work.conflicts += not all(answers)
        for decision in compress(batch, answers):
            tx = decision.tx
            work.finish(tx.execution.id, decision.positions)
            work.committed.executions[tx.execution.id] = tx.execution
            work.committed.held += tx.change.tasks.values() if work.hold else ()
            _log_history(tx)
        return None

    @contextmanager
    def _turn(self, executions: Iterable[str]) -> Iterator[None]:
        with ExitStack() as held:
            for stripe in sorted({hash(id) % _STRIPES for id in executions}):
                held.enter_context(self._turns[stripe])
            yield


class MissingExecution(NotFound):
    """The execution itself does not exist, whatever else was named."""


def missing_execution(id: str) -> NotFound:
    return MissingExecution(f"There is no execution '{id}'.")


def _log_history(tx: Transaction) -> None:
    if not logs.log.isEnabledFor(logging.INFO):
        return
    where = {"pipeline": tx.execution.pipeline, "execution": tx.execution.id}
    for step, name, sentence in tx.change.notes:
        subject, fields = ("step", where | {"step": step}) if step else ("execution", where)
        message = f"{subject.capitalize()} {name}" + (f": {sentence}" if sentence else ".")
        logs.event(f"{subject}.{name}", message, logging.INFO, **fields)
