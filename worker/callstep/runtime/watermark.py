"""Tracks how far the reply queue has been read, so that no timeout overtakes a timely reply."""

from collections.abc import Iterable

import attrs

from callstep.core.committer import LEASE
from callstep.store.backend import FAR
from callstep.store.workers import WorkerReport
from callstep.times import MINUTE, SECOND

# After this, what a silent worker had received is visible again.
_HANDBACK = LEASE + 3 * SECOND
_WINDOW = 2 * SECOND
# Replies that were given up count as received once the queue has been read for this much longer.
# Without a limit, one failed receive in every few seconds would hold back all timeouts for ever.
_LONGEST_DOUBT = MINUTE


@attrs.define
class ReadProgress:
    """What one worker knows of how far the queue has been read."""

    _seen_to: int = 0  # every reply sent before this was received by someone, or is hidden
    # For each receive that was lost: until when it may hide replies, by the earliest of those.
    _hidden: dict[int, int] = attrs.Factory(dict)
    _passed: dict[int, int] = attrs.Factory(dict)  # by the same: the first reading after that
    _given_up: dict[int, int] = attrs.Factory(dict)  # by the same: when, if it surely had replies
    _window_start: int | None = None  # when it began to watch a busy queue
    _window_oldest: int = FAR  # the earliest reply seen since then

    @property
    def read_to(self) -> int:
        """Every reply that was sent before this has been received by someone."""
        return min([self._seen_to, *self._hidden])

    def polled(self, began: int, now: int, oldest: int | None) -> None:
        """Note a receive, with the earliest SentTimestamp in it; None if it was empty."""
        if oldest is None:
            return self._advance(began)
        # A busy queue is never empty, and SQS keeps no strict order. But when nothing older than
        # a moment has turned up for a while, what was sent before it has been received. The
        # longer the backlog, the looser the order, and so the longer that while.
        self._window_oldest = min(self._window_oldest, oldest, began)
        if self._window_start is None:
            self._window_start = now
        elif now - self._window_start >= max(_WINDOW, self._window_start - self._window_oldest):
            self._advance(self._window_oldest)
        return None

    def lost(self, now: int, oldest: int = FAR) -> None:
        """Note that replies, sent from `oldest` on if that is known, may be hidden for a while."""
        earliest = min(self._seen_to, oldest)
        # A receive whose answer is lost may have had the replies that were given up before.
        doubted = [
            sent for sent, at in self._given_up.items() if self._seen_to < at + _LONGEST_DOUBT
        ]
        for sent in {earliest, *(doubted if oldest == FAR else ())}:
            self._hidden[sent] = now + _HANDBACK
            self._passed.pop(sent, None)
        if oldest != FAR:
            self._given_up[earliest] = now
        self._window_start, self._window_oldest = None, FAR

    @property
    def awaits_others(self) -> bool:
        """Whether lost replies are off the queue again, and another worker may have them."""
        return bool(self._passed)

    def hear_from(self, others: Iterable[WorkerReport]) -> None:
        """Forget lost replies once each worker that may have taken them has reported since."""
        readers = _readers(others)
        for sent, passed in list(self._passed.items()):
            ends = [last + _HANDBACK for last, _ in readers if last < passed]
            silent_until = min((end for end in ends if end > self._hidden[sent]), default=None)
            if silent_until is None:
                del self._hidden[sent], self._passed[sent]
                self._given_up.pop(sent, None)
            elif self._seen_to > silent_until:  # What that one took is back, and read again.
                self._hidden[sent], self._passed[sent] = silent_until, self._seen_to

    def _advance(self, moment: int) -> None:
        self._seen_to = max(self._seen_to, moment)
        for sent, end in self._hidden.items():
            if end < self._seen_to:
                self._passed.setdefault(sent, self._seen_to)
        self._window_start, self._window_oldest = None, FAR


def watermark(drained_at: int, others: Iterable[WorkerReport]) -> int:
    """Give the moment up to which timeouts may fire, by this worker's reading and the others'.

    A worker that has died, or lost the queue, counts until what it held is visible again and has
    been read. Whoever reads that may die too, so this goes from the latest of them to the first.
    """
    for last_receive, its_drained_at in sorted(_readers(others), reverse=True):
        if drained_at <= last_receive + _HANDBACK:
            drained_at = min(drained_at, its_drained_at)
    return drained_at


def _readers(others: Iterable[WorkerReport]) -> list[tuple[int, int]]:
    """Give for each worker that reads the queue its last known receive, and its `drained_at`."""
    return [(it.cut_off_at or it.reported_at, it.drained_at) for it in others if it.reply_queue_url]
