"""Delivers notifications. Each receiver has its own lane and call, so none waits for another.

One worker at a time holds a lane, so notifications leave in order while the receiver takes them.
"""

import logging
import threading
import time
from collections.abc import Sequence
from functools import partial

import attrs

from callstep import logs
from callstep.aws.clients import Refused
from callstep.core.committer import LEASE, Committer
from callstep.errors import CallstepError, Damaged, Unreachable
from callstep.phrases import counted, without_tickets
from callstep.runtime.outbox_sender import Submit
from callstep.runtime.receivers import Document, Receiver, SlowDown
from callstep.store.notifications import Notification
from callstep.threads import Threads
from callstep.times import DAY, HOUR, MINUTE, SECOND, to_iso_seconds
from callstep.views.dead_letters import find_tokens

SOURCE = "callstep"  # EventBridge lets only AWS use "aws.sagemaker"
_DEFAULT_PAGES_URL = "http://localhost:8080"  # that of `callstep serve`
_LONGEST_PAUSE = MINUTE  # of a receiver that is down
_LONGEST_DELAY = 5 * MINUTE  # of a notification that was refused, and of a pause that is asked for
_RENEW_AFTER = 3 * SECOND // 2
_FREE_TEXT = ("text", "failureReason", "pipelineExecutionDescription")


@attrs.frozen
class LaneLimits:
    """What a receiver that takes nothing can cost the store."""

    count: int = 10_000  # notifications; the oldest are dropped for newer ones
    age: int = 3 * DAY  # of a notification
    unconfigured: int = HOUR  # how long workers run without a receiver before it is forgotten


class Notifier:
    """Its rounds are `run_round`, and each `send_due` that it submits."""

    def __init__(
        self, committer: Committer, receivers: Sequence[Receiver], threads: Threads, submit: Submit
    ) -> None:
        self.limits = LaneLimits()
        self._committer, self._threads, self._submit = committer, threads, submit
        self._store, self._clock = committer.store.notifications, committer.clock
        self._receivers = {receiver.name: receiver for receiver in receivers}
        self._outages = {
            name: logs.Outage(f"receiver {name}", "events") for name in self._receivers
        }
        self._leases: dict[str, int] = {}  # by receiver, when each was last taken or renewed
        self._lock = threading.Lock()  # so that no renewal undoes the hand-back of a lane
        self._running_since: int | None = None
        self._next_upkeep = self._next_look = 0

    @property
    def is_sending(self) -> bool:
        return bool(self._leases)

    def run_round(self) -> None:
        """Move new notifications to the lanes, and begin a call for each lane that has work."""
        now = self._clock()
        self._renew_leases(now)
        if now >= self._next_upkeep:
            self._keep_up(now)
        if not self._receivers and now < self._next_look:
            return
        self._next_look = now + SECOND
        while names := self._store.distribute():
            for name in names:
                self._trim(name, self.limits.count, now)
            self._renew_leases(self._clock())
            self._submit_calls()
        self._submit_calls()

    def flush(self, seconds: float) -> None:
        """Before an exit that no worker outlives, wait for the receivers that take what is left."""
        deadline = time.monotonic() + seconds
        while self._receivers and time.monotonic() < deadline:
            was_sending = self.is_sending
            if not (self._threads.attempt(self.run_round) and (was_sending or self.is_sending)):
                return
            time.sleep(0.01)

    def _submit_calls(self) -> None:
        now = self._clock()
        idle = [name for name in self._receivers if name not in self._leases]
        for name in self._store.with_work(idle, now) if idle else ():
            with self._lock:
                if name in self._leases or not self._store.claim(name, now, now + LEASE):
                    continue
                self._leases[name] = now
            self._submit(partial(self._threads.attempt, partial(self.send_due, name)))

    def send_due(self, name: str) -> None:
        """Send what is due in a lane that this worker has claimed, until a call fails."""
        receiver, pause = self._receivers[name], 0
        try:
            while not (pause or self._threads.stopping.is_set()):
                if not (batch := self._store.due(name, self._clock(), receiver.batch)):
                    break
                pause = self._send_batch(receiver, batch)
        finally:
            with self._lock:
                del self._leases[name]
                self._store.hold(name, self._clock() + pause if pause else 0)

    def _send_batch(self, receiver: Receiver, batch: dict[str, Notification | Damaged]) -> int:
        """Make one call. Give how long to pause the receiver, which is 0 if it took everything."""
        readable = {key: it for key, it in batch.items() if isinstance(it, Notification)}
        errors: dict[str, CallstepError | None] = {
            key: Refused(str(it)) for key, it in batch.items() if key not in readable
        }
        if readable:
            documents = [self._document(each) for each in readable.values()]
            errors.update(zip(readable, _call(receiver, documents), strict=True))
        now, faults = self._clock(), [error for error in errors.values() if error]
        postponed = {
            key: now + _delay(now - readable[key].time if key in readable else DAY)
            for key, error in errors.items()
            if isinstance(error, Refused)
        }
        delivered = [key for key, error in errors.items() if error is None]
        problem = str(faults[0]) if faults else None
        failures = self._store.settle(receiver.name, now, delivered, postponed, problem)
        if not faults:
            self._outages[receiver.name].ended()
            return 0
        self._outages[receiver.name].began(faults[0])
        if isinstance(faults[0], SlowDown):
            return _delay(faults[0].pause)
        if len(postponed) == len(faults):
            return SECOND  # It may well take the others.
        return min(SECOND << min(failures - 1, 16), _LONGEST_PAUSE)

    def _document(self, notification: Notification) -> Document:
        """Give a notification the envelope that EventBridge gives its events."""
        pages = self._committer.settings.pages_url or _DEFAULT_PAGES_URL
        url = pages.rstrip("/") + notification.page
        detail = {**notification.detail, "text": notification.text}
        detail |= {key: self._without_tokens(detail[key]) for key in _FREE_TEXT if key in detail}
        detail |= {"eventId": notification.id, "text": f"{detail['text']} {url}", "url": url}
        region, account = notification.resources[0].split(":")[3:5]
        return {
            "version": "0",
            "id": notification.id,
            "detail-type": notification.type,
            "source": SOURCE,
            "account": account,
            "time": to_iso_seconds(notification.time),
            "region": region,
            "resources": notification.resources,
            "detail": detail,
            "text": detail["text"],
        }

    def _without_tokens(self, text: str) -> str:
        """Mask every token and ticket, since a handler may have put one in its failure's reason."""
        text, parts, position = without_tickets(text), [], 0
        for start, end in find_tokens(self._committer.store.executions, text):
            parts += [text[position:start], "[token]"] if start >= position else []
            position = max(position, end)
        return "".join([*parts, text[position:]])

    def _renew_leases(self, now: int) -> None:
        with self._lock:
            for name in [name for name, at in self._leases.items() if now - at >= _RENEW_AFTER]:
                self._store.hold(name, now + LEASE)
                self._leases[name] = now

    def _keep_up(self, now: int) -> None:
        """Register this worker's receivers, drop what is too old, and forget unused receivers."""
        self._store.register(list(self._receivers), now)
        # After an outage, the other workers get time to register theirs again.
        if self._running_since is None or now - self._next_upkeep > 5 * MINUTE:
            self._running_since = now
        grace = 0 if self._committer.store.embedded else self.limits.unconfigured  # It is alone.
        for receiver in self._store.receivers():
            unused_for = now - max(receiver.configured_at, self._running_since)
            is_unused = receiver.name not in self._receivers and unused_for >= grace
            self._trim(receiver.name, 0 if is_unused else self.limits.count, now)
            if is_unused and self._store.forget(receiver):
                message = "No worker has this receiver in CALLSTEP_EVENTS_URL, so it is forgotten."
                logs.event("events.forgotten", message, logging.WARNING, receiver=receiver.name)
        self._next_upkeep = now + MINUTE

    def _trim(self, name: str, most: int, now: int) -> None:
        if dropped := self._store.trim(name, most, now - self.limits.age, now):
            message = f"Dropped {counted(dropped, 'event')} that a receiver had not taken."
            logs.event("events.dropped", message, logging.WARNING, receiver=name)


def _call(receiver: Receiver, documents: list[Document]) -> Sequence[CallstepError | None]:
    try:
        return receiver.send(documents)
    except CallstepError as error:
        return [error] * len(documents)
    except Exception as error:  # Its text might hold the address.
        return [Unreachable(f"The worker met {type(error).__name__}.")] * len(documents)


def _delay(span: int) -> int:
    return min(max(span, SECOND), _LONGEST_DELAY)
