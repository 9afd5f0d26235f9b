"""A worker: the production `Worker`, with its rounds called in turns in place of threads."""

from functools import partial

from callstep.runtime.maintenance import remove_expired
from callstep.runtime.outbox_sender import Executors
from callstep.runtime.transports import Transports
from callstep.runtime.worker import Worker
from tests.simulator.aws import REPLY_QUEUE, Aws
from tests.simulator.processes import Process
from tests.simulator.receiver import LIMITS
from tests.simulator.world import Crash


class WorkerProcess(Process):
    def __init__(self, simulation, name):
        super().__init__(simulation, name)
        self.busy, self.reported_at = False, 0
        aws, self._calls = Aws(self), []
        transports = Transports(
            reply_queue_url=REPLY_QUEUE,
            queue=aws.queue,
            invoke=aws.invoke,
            read_json=aws.read_json,
            artifact_exists=aws.artifact_exists,
            digest_artifacts=lambda uris: "unchanged",
            receivers=simulation.listener.receivers(self),
        )
        executors = Executors(
            self._calls.append, self._calls.append, self.world.random.choice([2, 8])
        )
        self._worker = Worker(self.committer, transports, executors, poll_seconds=0, id=name)
        self._worker.notifier.limits = LIMITS

    @property
    def has_work_in_hand(self):
        return bool(self._calls) or not (
            self._worker.outbox.is_idle and self._worker.replies.is_idle
        )

    @property
    def makes_all_the_calls_it_can(self):
        functions = [lane for lane in self._worker.outbox._lanes.values() if lane.is_function]
        return sum(lane.held for lane in functions) >= functions[0].width

    def report(self):
        self._run([self._worker.report])

    def take_turn(self):
        """Each thread's round, mostly in the order that gets work done."""
        worker, replies = self._worker, self._worker.replies
        rounds = [replies.receive, replies.commit, replies.consumer.flush, worker.claim_tasks]
        rounds += [worker.fire_timers, self._make_calls, worker.outbox.renew_leases, worker.resume]
        rounds.append(worker.notifier.run_round)
        if self.world.chance(0.2):
            self.world.random.shuffle(rounds)
        if self.world.chance(0.03):
            rounds.append(partial(remove_expired, self.committer))
        self._run(rounds)

    def _run(self, rounds):
        self.busy = True
        try:
            for one_round in rounds:
                self._worker.threads.attempt(one_round)
        except Crash:
            self.simulation.replace(self)
        finally:
            self.busy = False

    def _make_calls(self):
        while self._calls and self.world.chance(0.9):
            self._calls.pop(self.world.random.randrange(len(self._calls)))()
