"""One seed's run: a graph, workers, handlers and clients around one real store, until all rests."""

import logging
import traceback
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from unittest import mock

import attrs

from callstep import logs
from callstep.core.committer import Committer
from callstep.core.pipelines import Pipelines
from callstep.engine.transaction import Budget
from callstep.runtime import maintenance
from callstep.settings import Settings
from callstep.store import keys, open_store, snapshot, values
from callstep.store.backend import FAR, Write
from callstep.store.pipelines import PipelineRecord, VersionRecord, digest
from callstep.times import DAY, SECOND
from tests.simulator.aws import ReplyQueue
from tests.simulator.clients import PIPELINE, Clients
from tests.simulator.graphs import Graph
from tests.simulator.handlers import Handlers
from tests.simulator.ledger import Ledger
from tests.simulator.limits import POOL
from tests.simulator.oracle import Oracle
from tests.simulator.receiver import Listener
from tests.simulator.workers import WorkerProcess
from tests.simulator.world import Broken, World

_MOST_TURNS = 5000


@attrs.frozen
class Result:
    seed: int
    counts: Counter
    rule: str | None  # the one that broke
    story: str  # empty, unless a rule broke or it was asked for


def simulate(seed, tell=False):
    world = World(seed)
    graph = Graph(world.random)
    with closing(open_store("sqlite:///:memory:")) as store, _errors_break(world), _sizes(world):
        try:
            Simulation(world, graph, store).run()
        except Broken:
            pass
        except Exception:
            world.broken = world.broken or Broken("no errors", traceback.format_exc())
    story = ""
    if world.broken or tell:
        verdict = f"broke {world.broken}" if world.broken else "broke nothing"
        story = (
            f"{graph.definition}\n{world.written_trace()}\nSeed {seed} {verdict}\n"
            f"Replay it with: python -m tests.simulator --seed {seed}"
        )
    return Result(seed, world.counts, world.broken and world.broken.rule, story)


class Simulation:
    def __init__(self, world, graph, store):
        self.world, self.graph, self.backend, self._store = world, graph, store.backend, store
        self.settings = Settings(
            stop_grace=world.random.randint(1, 8) * SECOND,
            retention=world.random.choice([None, None, 3 * SECOND]),
        )
        self._keeper = Committer(store, self.settings, world.clock)  # meets no faults
        # Saved unchecked, since many of these graphs have a step that can never run.
        definition = digest(graph.definition)
        arn = f"arn:aws:sagemaker:us-east-1:123456789012:pipeline/{PIPELINE}"
        pipeline = PipelineRecord(
            name=PIPELINE, arn=arn, created_at=0, modified_at=0, max_active=graph.max_active
        )
        version = VersionRecord(number=1, definition=definition, created_at=0)
        store.pipelines.save(None, pipeline, version, graph.definition)
        self.listener = Listener(world, store)
        store.limits.set_pool(POOL, graph.pool_size)
        # Compiling again in every process would take most of a seed's time.
        self.compiled = graph.definition, store.pipelines.plan(PIPELINE, definition)
        self.ledger = Ledger(world)
        self.oracle = Oracle(world, graph, self.ledger)
        self.replies = ReplyQueue(world, self.ledger)
        self.handlers = Handlers(self)
        # Under a low budget, a small execution takes as many commits as a wide one does.
        self.budget = world.random.choice([Budget(2), Budget(4), Budget(bytes=200), Budget()])
        self._workers, self._numbers = [], count(1)
        self._awaiting_repair = set()
        self._tables = {keys.PIPELINES, keys.versions(PIPELINE), keys.definitions(PIPELINE)}
        self._indexes = set()
        self._store_due = None
        self._next_turn, self._turns = world.now, 0

    def run(self):
        for _ in range(self.world.random.choice([1, 2, 2, 3])):
            self._start_worker()
        Clients(self).plan()
        self._run_until(FAR - 1)
        self.ledger.check_progress(2 * FAR)
        self.oracle.check_all_ended()
        self._check_nothing_is_left()

    def pause(self, span):
        """The calling process stands still, and all others go on."""
        world = self.world
        until, self._next_turn = world.now + span, world.now
        world.paused += 1
        self._run_until(until)
        world.paused -= 1
        world.now = max(world.now, until)
        world.disturbed_until(world.now)

    def replace(self, worker):
        self._workers.remove(worker)
        delay = self.world.span(0.1, 6)
        self.world.after(delay, self._start_worker)
        if not self._workers:
            self.world.disturbed_until(self.world.now + delay)

    def damage_a_record(self):
        """Spoil a row of an execution as a newer release or an accident might, for a while."""
        world, random = self.world, self.world.random
        if not (ids := [id for id, view in self.oracle.views.items() if not view.ended]):
            return
        id = random.choice(ids)
        table = random.choice([keys.execution(id), keys.execution(id), keys.values(id)])
        rows = self.backend.read_table(table)
        is_value = table == keys.values(id)
        fields = [it for it in sorted(rows) if is_value or it.startswith((keys.HEAD, keys.STEP))]
        if not fields or "from_the_future" in (text := rows[field := random.choice(fields)]):
            return
        if (table, field) in self._awaiting_repair:  # That repair would put back an outdated text.
            return
        self._awaiting_repair.add((table, field))
        spoiled = (
            None
            if is_value
            else text[:-1] + random.choice([',"from_the_future":1}', "from_the_future"])
        )
        put = [(table, field, spoiled)] if spoiled else []
        self.backend.write([Write(drop=[(table, field)], put=put)])
        world.log("accident", f"spoils {field} of {table}")
        self.oracle.damaged.add(id)

        def repair():
            self._awaiting_repair.remove((table, field))
            if id in self.oracle.views:
                self.backend.write([Write([(table, field, spoiled)], put=[(table, field, text)])])
                world.log("operator", f"repairs {field} of {table}")

        world.after(delay := world.span(1, 25), repair)
        world.disturbed_until(world.now + delay)

    def store_changed(self, write=None):
        self._store_due = None
        if write:
            self.listener.committed(write)
            self._tables.update(table for table, _, _ in write.put + write.put_latest)
            self._indexes.update(index for index, _, _ in write.rank)

    def _start_worker(self):
        self._workers.append(WorkerProcess(self, f"worker-{next(self._numbers)}"))

    def _run_until(self, until):
        world = self.world
        while True:
            event_at = world.next_event_at() or FAR
            turn_at = FAR if event_at <= self._next_turn else self._next_useful_turn()
            if (moment := min(event_at, turn_at)) > until:
                return
            if moment > world.now:
                self.ledger.check_progress(moment)
                world.now = moment
            if event_at <= turn_at:
                world.run_next_event()
            else:
                self._take_turns()

    def _next_useful_turn(self):
        """Turns in which no worker could find anything are left out, so 28 days pass at once."""
        if not (free := [worker for worker in self._workers if not worker.busy]):
            return FAR
        if any(worker.has_work_in_hand for worker in free):
            return self._next_turn
        if self._store_due is None:
            leased = (keys.lane(""), keys.TIMERS, keys.DEADLINES, keys.CONTINUATIONS)
            indexes = [index for index in self._indexes if index.startswith(leased)]
            firsts = [due for index in indexes for _, due in self.backend.ranked(index, limit=1)]
            firsts += filter(None, [self._store.schedules.next_due()])
            firsts += [
                due for it, due in self.backend.ranked(keys.LIMITS, limit=9) if self._can_move(it)
            ]
            self._store_due = 0 if self._store.set_aside.all() else min(firsts, default=FAR)
        return max(self._next_turn, min(self._store_due, self.replies.next_visible_at() or FAR))

    def _can_move(self, limit):
        usage = self._store.limits.usage(limit)
        return not usage.waiting or usage.size is None or usage.holding < usage.size

    def _take_turns(self):
        world = self.world
        self._turns += 1
        world.require(self._turns < _MOST_TURNS, "promise 6", "the workers never come to rest")
        self._next_turn = world.now + world.span(0.3, 0.7)
        free = [worker for worker in self._workers if not worker.busy]
        world.random.shuffle(free)
        for worker in free:
            if not (worker.dead or worker.busy):
                worker.report()
        for worker in free:
            if not (worker.dead or worker.busy):
                worker.take_turn()

    def _check_nothing_is_left(self):
        Pipelines(self._keeper).delete(PIPELINE)
        self._store.dead_letters.clear()
        self.world.now += 2 * DAY
        maintenance.remove_expired(self._keeper)
        self.listener.check_all_told(self._keeper)
        self._tables.discard(keys.RECEIVERS)
        left = [table for table in self._tables if self.backend.read_table(table)]
        left += [index for index in self._indexes if self.backend.count(index)]
        self.world.require(not left, "no key is left", f"{sorted(left)} outlived the pipeline")


class _BreakOnError(logging.Handler):
    def __init__(self, world):
        super().__init__(logging.ERROR)
        self._world = world

    def emit(self, record):
        text = self.format(record)
        if not (self._world.counts["record damaged"] and text.startswith("Set aside.")):
            self._world.fail("no errors", text)
        self._world.counts["executions set aside"] += 1


@contextmanager
def _sizes(world):
    """In some seeds, small values and histories are stored apart, as large ones are."""
    with ExitStack() as patches:
        if world.chance(0.4):
            patches.enter_context(mock.patch.multiple(snapshot, _LONGEST_PLAIN=0, _MOST_HISTORY=2))
            limits = {
                "_LONGEST_INLINE_MAPPING": world.random.choice([0, 8]),
                "_LONGEST_INLINE_MEMBER": 3,
            }
            patches.enter_context(mock.patch.multiple(values, **limits))
        yield


@contextmanager
def _errors_break(world):
    """The runtime logs an error that it did not expect, and carries on."""
    level = logs.log.level
    logs.log.setLevel(logging.ERROR)
    try:
        with mock.patch.object(logs.log, "handlers", [_BreakOnError(world)]):
            yield
    finally:
        logs.log.setLevel(level)
