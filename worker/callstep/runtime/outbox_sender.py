"""Performs the outbox's tasks. Each lane has its own calls, so a slow one holds up no other."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial

import attrs

from callstep import logs
from callstep.aws.clients import Throttled
from callstep.aws.sqs import BATCH
from callstep.core.committer import LEASE, Committer
from callstep.engine.events import RequestRefused, RequestUnsent, Resend
from callstep.engine.tasks import Address, Channel, OutboxTask, SendRequest
from callstep.errors import Damaged, Unreachable
from callstep.runtime.faults import commit_or_set_aside
from callstep.runtime.transports import Performed, Transports
from callstep.threads import Threads
from callstep.times import SECOND

Submit = Callable[[Callable[[], object]], object]

_CALLS_PER_QUEUE = 6
_HELD_PER_QUEUE = 500
_RENEW_AFTER = 3 * SECOND // 2
_FIRST_PAUSE, _LONGEST_PAUSE = SECOND // 10, 2 * SECOND


@attrs.define
class Executors:
    """Where the calls run: on threads in production, and in turn in tests."""

    quick: Submit  # for SQS
    slow: Submit  # for Lambda, Celery, S3 and clean-up
    slow_size: int  # how many calls `slow` makes at once


@attrs.define(eq=False)
class _Lane:
    width: int  # the most calls at once
    batch: int  # the most tasks in one call
    capacity: int  # the most tasks held; the rest stay in the store, for any worker
    submit: Submit  # runs a call
    outage: logs.Outage  # of its queue or service
    waiting: deque[OutboxTask] = attrs.Factory(deque)  # held, and in no call yet
    calls: int = 0  # under way
    held: int = 0  # tasks waiting or in a call
    has_backlog: bool = False  # whether the store may have more
    pause: int = 0  # after the latest failed call; 0 if calls succeed
    paused_until: int = 0  # when that pause ends
    is_function: bool = False  # whether it is a Lambda function's
    accepted: int = 0  # how many calls a function had under way when it was last throttled
    throttled_at: int = 0  # when that was

    def room(self, now: int) -> int:
        """Give how many more tasks fit. A failing queue is tried with one call at a time."""
        limit = self.batch if self.pause and self.batch > 1 else self.capacity
        if self.accepted:
            # Stay at the function's concurrency, and try twice as many after each calm second.
            limit = min(limit, self.accepted << min(max(now - self.throttled_at, 0) // SECOND, 16))
        return 0 if now < self.paused_until else max(0, limit - self.held)


class OutboxSender:
    """Its rounds are `claim_due`, `renew_leases`, and each `send_batch` that it submits."""

    def __init__(
        self, committer: Committer, transports: Transports, threads: Threads, executors: Executors
    ) -> None:
        self.wake = threading.Event()  # set when `claim_due` has something to do
        self._committer, self._transports = committer, transports
        self._threads, self._executors = threads, executors
        self._outbox = committer.store.outbox
        self._lock = threading.Lock()
        self._lanes: dict[str, _Lane] = {}
        self._leases: dict[Address, int] = {}  # when each was last taken or renewed
        self._unsent: set[Address] = set()  # held, and surely performed by nobody so far
        self._uncommitted: deque[tuple[_Lane, Performed]] = deque()  # results that met an outage
        self._done: list[Address] = []  # performed, and still in the store

    @property
    def is_idle(self) -> bool:
        """Whether this worker holds no task."""
        return not self._leases

    @property
    def is_behind(self) -> bool:
        """Whether a queue that works has more requests waiting than this worker can hold."""
        with self._lock:
            return any(
                it.has_backlog and it.batch > 1 and not it.pause for it in self._lanes.values()
            )

    def enqueue(self, tasks: list[OutboxTask], new: bool = True) -> None:
        """Take tasks that are leased to this worker. Those with no room go back to the store.

        `new` says that no worker has held them before.
        """
        now, spare, touched = self._committer.clock(), [], {}
        with self._lock:
            for task in tasks:
                if (address := task.address) in self._leases:
                    continue
                lane = touched[address.lane] = self._lane(address.lane)
                if self._room(lane, now) and not self._threads.stopping.is_set():
                    self._leases[address] = now
                    if new:
                        self._unsent.add(address)
                    lane.held += 1
                    lane.waiting.append(task)
                else:
                    lane.has_backlog = True
                    spare.append(task)
            for lane in touched.values():
                self._submit_batches(lane)
        self._hand_back(spare, spare if new else [], now)

    def claim_due(self, expired_too: bool = True) -> None:
        """In each lane with room, claim what was never claimed, and perhaps all that is due."""
        firsts = self._outbox.first_due()
        for name, first in firsts.items():
            now = self._committer.clock()
            with self._lock:
                lane = self._lane(name)
                room = self._room(lane, now)
            if not room:
                continue
            for due in (-1, now) if expired_too else (-1,):  # First those that were never claimed.
                if room and first <= due:
                    claimed = self._outbox.claim(name, due, now + LEASE, room, lane.outage.began)
                    room -= len(claimed)
                    self.enqueue(claimed, new=due < 0)
            lane.has_backlog = not room
        with self._lock:
            for name in self._lanes.keys() - firsts.keys():
                if not self._lanes[name].held:
                    del self._lanes[name]

    def send_batch(self, lane: _Lane, batch: list[OutboxTask]) -> None:
        """Perform tasks of one lane, and commit what they found."""
        try:
            loaded = [(task, _with_values(task)) for task in batch]
            performed = self._transports.perform([whole for _, whole in loaded if whole])
            for task in (task for task, whole in loaded if whole is None):
                # That event sets the execution aside, and sends the request once it can.
                performed.finish(task, Resend(task.execution, task.step))
            self._count_earlier_calls(batch, performed)
        except Unreachable as error:
            self._threads.outage.began(error)
            performed = Performed(later=batch, unsent=batch)
        except Exception:
            logs.unexpected("An outbox task failed, and will be tried again.")
            performed = Performed(later=batch)
        self._threads.attempt(partial(self._settle, lane, performed))

    def renew_leases(self) -> None:
        """Send what waits behind a slow call, remove what is done, and renew the other leases."""
        now = self._committer.clock()
        with self._lock:
            for lane in self._lanes.values():
                self._submit_batches(lane, patient=False)
            done = self._done.copy()
            old = [address for address, at in self._leases.items() if now - at >= _RENEW_AFTER]
            # Another worker may have taken a task whose lease has run out.
            self._unsent -= {address for address in old if now - self._leases[address] >= LEASE}
        self._outbox.finish(done)
        self._outbox.postpone(old, now + LEASE)
        with self._lock:
            del self._done[: len(done)]
            self._leases.update((address, now) for address in old if address in self._leases)
            for address in done:
                self._leases.pop(address, None)
        for _ in range(len(self._uncommitted)):
            self._settle(*self._uncommitted.popleft())

    def problems(self) -> list[str]:
        with self._lock:
            return [lane.outage.problem for lane in self._lanes.values() if lane.outage.ongoing]

    def is_sending(self) -> bool:
        """Say whether a call to SQS is under way."""
        with self._lock:
            return any(lane.calls for lane in self._lanes.values() if lane.batch > 1)

    def finish(self) -> None:
        """After the stop: hand back what was not begun. What is under way waits out its lease."""
        with self._lock:
            unbegun = [each for lane in self._lanes.values() for each in lane.waiting]
        self.renew_leases()
        unsent = [each for each in unbegun if each.address in self._unsent]
        self._hand_back(unbegun, unsent, self._committer.clock())

    def _is_unsent(self, task: OutboxTask, now: int) -> bool:
        """Say whether no earlier call, by any worker, can have performed a task that is held."""
        return task.address in self._unsent and now - self._leases[task.address] < LEASE

    def _count_earlier_calls(self, batch: list[OutboxTask], performed: Performed) -> None:
        """Mark the refusals of requests that an earlier call may have delivered."""
        for position, event in enumerate(performed.events):
            if isinstance(event, RequestRefused):
                own = [
                    it for it in batch if (it.execution, it.step) == (event.execution, event.step)
                ]
                with self._lock:
                    if not all(self._is_unsent(it, self._committer.clock()) for it in own):
                        performed.events[position] = attrs.evolve(event, may_have_arrived=True)

    def _hand_back(self, tasks: list[OutboxTask], unsent: list[OutboxTask], until: int) -> None:
        """Return tasks to the store. A stop need not wait for those of them that are `unsent`."""
        addresses = [task.address for task in unsent]
        self._outbox.postpone({task.address for task in tasks}.difference(addresses), until)
        if not unsent:
            return
        self._outbox.unclaim(addresses, self._committer.clock())
        withdrawn = [
            RequestUnsent(task.execution, task.step, task.request.token)
            for task, is_there in zip(unsent, self._outbox.holds(addresses), strict=True)
            if isinstance(task, SendRequest)
            and not (is_there or task.request.stopping or task.resends)
        ]
        if withdrawn:
            self._committer.commit(withdrawn)

    def _room(self, lane: _Lane, now: int) -> int:
        """Give how many more tasks a lane may take. Functions share their part of the pool."""
        if not lane.is_function:
            return lane.room(now)
        held = sum(each.held for each in self._lanes.values() if each.is_function)
        # Half of the threads that are kept free can make the first call of a function.
        kept_free = self._executors.slow_size - lane.width
        is_first = not lane.held and held < lane.width + kept_free // 2
        return min(lane.room(now), max(lane.width - held, int(is_first)))

    def _lane(self, name: str) -> _Lane:
        if name not in self._lanes:
            channel, _, target = name.partition(":")
            kind = "queue" if channel == Channel.SQS else "function"
            outage = logs.Outage(f"{kind} {target}" if target else channel, channel)
            if channel == Channel.SQS:
                lane = _Lane(
                    _CALLS_PER_QUEUE, BATCH, _HELD_PER_QUEUE, self._executors.quick, outage
                )
            else:
                # Less than the whole pool, so that long Lambda calls leave room for S3 reads.
                width = max(1, self._executors.slow_size * 7 // 8)
                lane = _Lane(width, 1, width, self._executors.slow, outage)
                lane.is_function = channel == Channel.LAMBDA
            self._lanes[name] = lane
        return self._lanes[name]

    def _submit_batches(self, lane: _Lane, patient: bool = True) -> None:
        # A part of a batch waits only for a call that is under way, so a lone request never does.
        while (
            lane.calls < lane.width
            and len(lane.waiting) >= (lane.batch if lane.calls and patient else 1)
            and not self._threads.stopping.is_set()
        ):
            batch = [lane.waiting.popleft() for _ in range(min(lane.batch, len(lane.waiting)))]
            lane.calls += 1
            lane.submit(partial(self.send_batch, lane, batch))

    def _settle(self, lane: _Lane, performed: Performed) -> None:
        try:
            held = commit_or_set_aside(self._committer, performed.events).held
        except Exception:
            # A function's result is worth keeping through an outage: it would have to run again.
            self._uncommitted.append((lane, performed))
            raise
        now, later, untried = self._committer.clock(), performed.later, performed.unsent
        is_throttled = isinstance(performed.fault, Throttled)
        with self._lock:
            lane.calls -= 1
            if is_at_limit := is_throttled and lane.is_function and lane.calls > 0:
                # Its other calls are running, so there is no need to pause.
                lane.accepted, lane.throttled_at, lane.has_backlog = lane.calls, now, True
            elif later and not performed.done:
                lane.pause = min(max(2 * lane.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
                lane.paused_until = now + lane.pause
                later, untried = [*later, *lane.waiting], [*untried, *lane.waiting]
                lane.waiting = deque()
            elif lane.pause:
                lane.pause, lane.has_backlog = 0, True
            lane.held -= len(performed.done) + len(later)
            self._done += [each.address for each in performed.done]
            unsent = [each for each in untried if self._is_unsent(each, now)]
            self._unsent.difference_update(each.address for each in [*later, *performed.done])
            for each in later:
                del self._leases[each.address]
            self._submit_batches(lane)
            if lane.has_backlog and (lane.is_function or lane.held <= lane.capacity // 2):
                self.wake.set()
        if performed.done:
            lane.outage.ended()
        elif performed.fault and not is_at_limit:
            lane.outage.began(performed.fault)
        self.enqueue(held)
        self._hand_back(later, unsent, now + max(lane.pause, _FIRST_PAUSE))


def _with_values(task: OutboxTask) -> OutboxTask | None:
    """Read a request's large arguments from the store. Give None if they are not there."""
    if not isinstance(task, SendRequest) or isinstance(task.request.arguments, dict):
        return task
    try:
        arguments = dict(task.request.arguments)
    except Damaged:
        if not task.request.stopping:
            return None
        arguments = {}  # Its token is enough to stop a job.
    return attrs.evolve(task, request=attrs.evolve(task.request, arguments=arguments))
