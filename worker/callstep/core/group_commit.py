"""Lets the threads of a process share one commit, when they call at the same time."""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import attrs

Item = TypeVar("Item")
Result = TypeVar("Result")


@attrs.define(eq=False)
class _Waiter(Generic[Item, Result]):
    item: Item
    wake: threading.Condition  # its own, so that no other thread is woken for nothing
    outcome: Result | Exception | None = None  # None until it is committed


class GroupCommit(Generic[Item, Result]):
    """The first in line commits the items of all who are in line. It never waits for more."""

    def __init__(self) -> None:
        self._line: list[_Waiter[Item, Result]] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._line)

    def run(
        self, item: Item, commit: Callable[[list[Item]], Sequence[Result | Exception]]
    ) -> Result:
        """Give the item's result, or raise its error. `commit` gives one of those for each item."""
        own: _Waiter[Item, Result] = _Waiter(item, threading.Condition(self._lock))
        group = []
        try:
            with self._lock:
                self._line.append(own)
                own.wake.wait_for(lambda: own.outcome is not None or self._line[0] is own)
                group = list(self._line) if own.outcome is None else []
            if group:
                self._commit(group, commit)
        finally:
            self._leave(own, group)
        if isinstance(own.outcome, Exception):
            raise own.outcome
        assert own.outcome is not None
        return own.outcome

    def _commit(
        self,
        group: list[_Waiter[Item, Result]],
        commit: Callable[[list[Item]], Sequence[Result | Exception]],
    ) -> None:
        try:
            outcomes = commit([waiter.item for waiter in group])
        except Exception as error:
            outcomes = [error] * len(group)
        for waiter, outcome in zip(group, outcomes, strict=True):
            waiter.outcome = outcome

    def _leave(self, own: _Waiter[Item, Result], group: list[_Waiter[Item, Result]]) -> None:
        """After a Ctrl-C, those without an outcome stay in line, and the next one commits."""
        with self._lock:
            if group or own in self._line:
                self._line = [it for it in self._line if it is not own and it.outcome is None]
                for waiter in [*self._line[:1], *group]:
                    waiter.wake.notify()
