"""Lets the threads of a process share one commit, when they call at the same time."""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import attrs

Item = TypeVar("Item")
Result = TypeVar("Result")


@attrs.define(eq=False)
class _Place(Generic[Item, Result]):
    item: Item
    outcome: Result | Exception | None = None  # None until it is committed


class GroupCommit(Generic[Item, Result]):
    """One caller at a time commits, with the items of all who wait. None waits to fill a group."""

    def __init__(self) -> None:
        self._waiting: list[_Place[Item, Result]] = []
        self._is_busy = False
        self._changed = threading.Condition(threading.Lock())

    def run(
        self, item: Item, commit: Callable[[list[Item]], Sequence[Result | Exception]]
    ) -> Result:
        """Give the item's result, or raise its error. `commit` gives one of those for each item."""
        place: _Place[Item, Result] = _Place(item)
        if group := self._join(place):
            self._commit(group, commit)
        if isinstance(place.outcome, Exception):
            raise place.outcome
        assert place.outcome is not None
        return place.outcome

    def _join(self, place: _Place[Item, Result]) -> list[_Place[Item, Result]]:
        """Wait, and give the group to commit; or none, if another caller has committed this."""
        with self._changed:
            self._waiting.append(place)
            try:
                self._changed.wait_for(lambda: place.outcome is not None or not self._is_busy)
            finally:
                self._waiting = [other for other in self._waiting if other is not place]
            if place.outcome is not None:
                return []
            group, self._waiting, self._is_busy = [place, *self._waiting], [], True
            return group

    def _commit(
        self,
        group: list[_Place[Item, Result]],
        commit: Callable[[list[Item]], Sequence[Result | Exception]],
    ) -> None:
        try:
            for place, outcome in zip(group, commit([it.item for it in group]), strict=True):
                place.outcome = outcome
        except Exception as error:
            for place in group:
                place.outcome = error
        finally:
            # After a Ctrl-C, the others have no outcome and so commit their own.
            with self._changed:
                self._is_busy = False
                self._changed.notify_all()
