"""The working set of one commit: the records read so far, and all that is to be written."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Protocol

import attrs

from callstep.definition.plan import Plan
from callstep.engine.records import (
    Attempt,
    CacheEntry,
    ExecutionRecord,
    LastSuccess,
    StepRecord,
    StepStatus,
    Work,
)
from callstep.engine.tasks import Address, OutboxTask
from callstep.phrases import shortened

MAX_REASON = 8192
PAGE = 100  # steps that are read together
_MOST_HISTORY = 100  # entries in an execution's head


@attrs.frozen
class Budget:
    """How much one commit may do. It stops at the first step that reaches either limit."""

    steps: int = 500  # written, or read in a search
    bytes: int = 4 * 1024 * 1024  # of requests and replies


class State(Protocol):
    """One execution as it was last committed. The engine reads only what an event touches."""

    def steps(self, names: Collection[str], keep: bool = True) -> Iterable[StepRecord]:
        """Read the records that exist among `names`. Without `keep`, they will not be written."""

    def archived_attempts(self, record: StepRecord) -> list[Attempt]:
        """Read the attempts that have ended and are no longer in their step's record."""

    def value(self, key: str, required: bool = True) -> Any:
        """Read a parameter, or a page of a ForEach's items, of the backlog or of a job's log."""

    def cached(self, keys: list[str]) -> list[CacheEntry | None]: ...

    def loaded_code(self, keys: list[str]) -> list[tuple[int, str]]:
        """Read when the known handlers among `keys` were last loaded, and with which code."""

    def last_success(self, step: str) -> LastSuccess | None:
        """Read a step's success in the execution that started last. It may be this one."""

    def outputs_in(self, execution: str, step: str) -> dict[str, Any]:
        """Read the outputs that a step still has in another execution."""

    def is_granted(self, limit: str, step: str) -> bool:
        """Say whether a step, or with no name the execution, was given the place it waits for."""

    def never_sent(self, address: Address) -> bool:
        """Say whether no worker has taken this task. The commit fails if one does meanwhile."""


@attrs.define
class Change:
    """Everything that one commit writes for an execution."""

    steps: dict[str, StepRecord] = attrs.Factory(dict)  # the changed records, by name
    values: dict[str, Any] = attrs.Factory(dict)  # by key; None removes one
    tokens: dict[str, str] = attrs.field(factory=dict, repr=False)  # new ones, to step names
    tasks: dict[str, OutboxTask] = attrs.field(factory=dict, repr=False)  # to add, by id
    withdrawn: list[Address] = attrs.Factory(list)  # tasks to take out of the outbox
    cache: dict[str, CacheEntry] = attrs.Factory(dict)  # new entries, by key
    successes: dict[str, LastSuccess] = attrs.Factory(dict)  # by step, for LastOutput
    ended_steps: Counter[StepStatus] = attrs.Factory(Counter)  # for the metrics
    # The new history, for the log: the step (None for the execution), a name and a sentence.
    notes: list[tuple[str | None, str, str]] = attrs.Factory(list)
    head: bool = False  # whether the head has changed, though nothing else may have

    def __bool__(self) -> bool:
        parts = self.notes, self.steps, self.values, self.tasks, self.withdrawn, self.cache
        return self.head or any(parts)


@attrs.define
class Transaction:
    plan: Plan  # what the execution runs
    execution: ExecutionRecord  # its head record, which is changed in place
    state: State  # where the rest is read from
    now: int  # the time of the whole commit
    new_token: Callable[[], str]  # the engine's only source of chance
    budget: Budget  # when to leave the rest for a later commit
    change: Change = attrs.Factory(Change)  # what is to be written

    ready: deque[str] = attrs.Factory(deque)  # steps whose dependencies have all settled
    # Steps whose followers have yet to learn that.
    settled: deque[StepRecord] = attrs.Factory(deque)
    changed_loops: dict[str, StepRecord] = attrs.Factory(dict)  # ForEach steps to look at again
    work: deque[Work] = attrs.Factory(deque)  # what is to be done after those
    last_work: list[Work] = attrs.Factory(list)  # what will fail, so it goes behind all else
    steps_searched: int = 0  # against the budget
    bytes_used: int = 0  # against the budget
    took_backlog: bool = False  # whether `work` came from the front of the backlog

    _records: dict[str, StepRecord] = attrs.Factory(dict)  # read or made so far, by name
    _values: dict[str, Any] = attrs.Factory(dict)  # read or made so far, by key

    @property
    def is_full(self) -> bool:
        steps = len(self.change.steps) + self.steps_searched
        return steps >= self.budget.steps or self.bytes_used >= self.budget.bytes

    @property
    def page(self) -> int:
        """How many steps one piece of work may touch."""
        return min(PAGE, self.budget.steps)

    def load(self, names: Iterable[str]) -> None:
        """Read the steps that are not yet here, in one round trip."""
        if missing := [name for name in names if name not in self._records]:
            found = {record.name: record for record in self.state.steps(missing)}
            self._records.update((name, found.get(name) or StepRecord(name)) for name in missing)

    def assume_untouched(self, names: Iterable[str]) -> None:
        """Spare the read of steps that nothing can have written, unless a retry or seed did."""
        if not self.execution.retries and self.execution.selected is None:
            for name in names:
                if name not in self._records:
                    self._records[name] = StepRecord(name)

    def step(self, name: str) -> StepRecord:
        if name not in self._records:
            self.load([name])
        return self._records[name]

    def peek(self, names: Sequence[str]) -> Iterator[StepRecord]:
        """Yield any number of steps, reading a page at a time and keeping none."""
        for first in range(0, len(names), PAGE):
            page = names[first : first + PAGE]
            unread = [name for name in page if name not in self._records]
            read = {record.name: record for record in self.state.steps(unread, keep=False)}
            yield from (self._records.get(it) or read.get(it) or StepRecord(it) for it in page)

    def save(self, record: StepRecord) -> StepRecord:
        """Have the record written by this commit."""
        self._records[record.name] = self.change.steps[record.name] = record
        return record

    def value(self, key: str, required: bool = True) -> Any:
        if key not in self._values:
            self._values[key] = self.state.value(key, required)
        return self._values[key]

    def item(self, loop: str, index: int) -> Any:
        return self.value(items_key(loop, index))[index % ITEMS_PER_PAGE]

    def keep(self, key: str, value: Any) -> None:
        self._values[key] = self.change.values[key] = value

    def send(self, task: OutboxTask) -> None:
        self.change.tasks[task.id] = task

    def withdraw(self, address: Address) -> None:
        if self.change.tasks.pop(address.id, None) is None:
            self.change.withdrawn.append(address)

    def note(self, record: StepRecord, name: str, sentence: str = "") -> None:
        """Add an entry to a step's history."""
        self.save(record).history.append((self.now, name, sentence))
        self.change.notes.append((record.name, name, sentence))

    def note_execution(self, name: str, sentence: str = "") -> None:
        history = self.execution.history
        history.append((self.now, name, shortened(sentence, 1024)))
        del history[10 : max(10, len(history) - _MOST_HISTORY + 10)]  # The first few stay.
        self.change.notes.append((None, name, sentence))

    def settle(self, record: StepRecord, status: StepStatus, reason: str | None = None) -> None:
        """End a step, or rule that it never runs."""
        record.status, record.ended_at, record.retries = status, self.now, self.execution.retries
        record.reason = reason and shortened(reason, MAX_REASON)
        record.due = record.waits_for = record.lookup = record.fetched = record.place = None
        self.note(record, status.lower(), record.reason or "")
        self.change.ended_steps[status] += 1
        self.settled.append(record)


def parameter_key(name: str) -> str:
    return f"parameter:{name}"


ITEMS_PER_PAGE = 100


def items_key(loop: str, index: int) -> str:
    return f"items:{loop}:{index // ITEMS_PER_PAGE}"


def backlog_key(page: int) -> str:
    return f"backlog:{page}"
