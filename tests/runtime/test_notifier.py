"""Delivery of events: once committed, in order, and at a bounded cost."""

import attrs
import pytest

from callstep import Unreachable
from callstep.aws.clients import Refused
from callstep.core.committer import LEASE, Committer
from callstep.core.executions import Executions
from callstep.core.notifications import schedule_failed, schedule_missed
from callstep.runtime.notifier import LaneLimits
from callstep.runtime.receivers import Receiver, SlowDown
from callstep.runtime.transports import Transports
from callstep.store import keys, open_store
from callstep.store.backend import Write
from callstep.store.pipelines import PipelineRecord
from callstep.store.schedules import Missed
from callstep.times import DAY, HOUR, MINUTE, SECOND
from tests.support.rounds import worker_with

PIPELINE = PipelineRecord(
    name="p", arn="arn:aws:sagemaker:eu-west-1:123456789012:pipeline/p", created_at=0, modified_at=0
)


@attrs.define
class Inbox:
    name: str = "inbox"
    error: object = None  # for every event, or a function of the event
    tried: list = attrs.Factory(list)
    taken: list = attrs.Factory(list)

    def send(self, events):
        self.tried += events
        errors = [self.error(it) if callable(self.error) else self.error for it in events]
        self.taken += [it for it, error in zip(events, errors, strict=True) if not error]
        return errors

    @property
    def schedules(self):
        return [event["detail"]["scheduleName"] for event in self.taken]


class Rounds:
    """A worker's notifier, whose calls run when the test says so."""

    def __init__(self, harness, *inboxes):
        receivers = [Receiver(each.name, each.send, batch=1) for each in inboxes]
        worker, self.calls = worker_with(harness.committer, Transports(receivers=receivers))
        self.notifier, self._harness = worker.notifier, harness
        self.run()

    def run(self, after=0):
        self._harness.now += after
        self.notifier.run_round()
        while self.calls:
            self.calls.popleft()()


def publish(harness, *schedules, write=None):
    write, store = write or Write(), harness.committer.store
    for name in schedules:
        failed = schedule_failed(PIPELINE, name, due=0, reason="No.", now=harness.now)
        store.notifications.add(write, failed)
    store.backend.write([write])


def state(harness, name="inbox"):
    return {it.name: it for it in harness.committer.store.notifications.receivers()}.get(name)


def test_a_client_without_the_setting_loses_no_event_even_before_the_first_worker(harness):
    settings = harness.committer.settings
    client = Committer(open_store(settings.store_url, settings.namespace), settings)
    client.clock = harness.committer.clock
    id = harness.start()
    worker = Rounds(harness, inbox := Inbox())
    Executions(client).stop(id)
    client.store.close()
    worker.run()
    statuses = [event["detail"]["currentPipelineExecutionStatus"] for event in inbox.taken]
    assert statuses == ["Executing", "Stopping", "Stopped"]


def test_without_receivers_a_commit_reads_and_writes_nothing_for_events(harness, monkeypatch):
    harness.start()
    Rounds(harness)
    backend, touched = harness.committer.store.backend, []
    for method in ("read", "write"):
        call = getattr(backend, method)
        monkeypatch.setattr(backend, method, lambda it, c=call: touched.append(repr(it)) or c(it))
    harness.operations.stop(harness.start())
    assert touched
    assert not [each for each in touched if "notification" in each or "receiver" in each]
    assert backend.read_table(keys.NEW_NOTIFICATIONS) == {}


def test_a_process_learns_within_a_second_that_events_are_now_wanted(harness):
    settings = harness.committer.settings
    other = open_store(settings.store_url, settings.namespace)
    Rounds(harness)
    assert not other.notifications.are_wanted(harness.now)
    Rounds(harness, Inbox())
    assert other.notifications.are_wanted(harness.now + SECOND)
    other.close()


def test_an_event_of_a_refused_write_is_not_published(harness):
    worker = Rounds(harness, inbox := Inbox())
    publish(harness, "lost", write=Write(expect=[("table", "field", "absent")]))
    publish(harness, "won")
    worker.run()
    assert inbox.schedules == ["won"]


def test_schedule_events_say_what_was_missed_or_refused(harness):
    worker, write = Rounds(harness, inbox := Inbox()), Write()
    missed = schedule_missed(PIPELINE, "night", Missed(0, 2 * DAY, 3, "downtime"), harness.now)
    harness.committer.store.notifications.add(write, missed)
    publish(harness, "night", write=write)
    worker.run()
    page = "http://localhost:8080/pipelines/p"
    assert [(event["detail-type"], event["text"]) for event in inbox.taken] == [
        (
            "Callstep Schedule Missed",
            "Pipeline `p`: schedule `night` missed 3 starts, from 1970-01-01T00:00:00Z to "
            f"1970-01-03T00:00:00Z, because no worker was running. {page}",
        ),
        (
            "Callstep Schedule Failed To Start",
            "Pipeline `p`: schedule `night` could not start the execution for "
            f"1970-01-01T00:00:00Z: `No.` {page}",
        ),
    ]
    assert (inbox.taken[0]["detail"]["missedCount"], inbox.taken[0]["region"]) == (3, "eu-west-1")


def test_a_dead_receiver_holds_up_no_other_and_later_gets_all_in_order(harness):
    dead, live = Inbox("dead", Unreachable("Down.")), Inbox("live")
    worker = Rounds(harness, dead, live)
    publish(harness, "a", "b", "c")
    for _ in range(200):
        worker.run(after=SECOND)
    assert live.schedules == ["a", "b", "c"]
    assert len(dead.tried) == 9  # after 1, 2, 4, 8, 16, 32, 60 and 60 seconds
    assert (state(harness, "dead").waiting, state(harness, "dead").problem) == (3, "Down.")
    dead.error = None
    worker.run(after=MINUTE)
    assert dead.taken == live.taken
    assert {event["id"] for event in dead.tried[:10]} == {live.taken[0]["id"]}
    after = state(harness, "dead")
    assert (after.waiting, after.delivered, after.failing_since, after.problem) == (
        0,
        3,
        None,
        None,
    )


def test_an_event_that_a_receiver_refuses_holds_up_no_later_one(harness):
    inbox = Inbox(error=lambda it: Refused("400") if it["detail"]["scheduleName"] == "a" else None)
    worker = Rounds(harness, inbox)
    publish(harness, "a", "b")
    worker.run()
    worker.run(after=SECOND)
    assert (inbox.schedules, state(harness).waiting) == (["b"], 1)
    inbox.error = None
    worker.run(after=5 * MINUTE)
    assert inbox.schedules == ["b", "a"]


def test_a_pause_that_a_receiver_asks_for_is_kept_by_every_worker(harness):
    inbox = Inbox(error=SlowDown("429", 30 * SECOND))
    first, second = Rounds(harness, inbox), Rounds(harness, inbox)
    publish(harness, "a")
    first.run()
    second.run(after=29 * SECOND)
    assert len(inbox.tried) == 1
    second.run(after=SECOND)
    assert len(inbox.tried) == 2


def test_a_lane_stays_with_a_slow_worker_and_leaves_a_dead_one(harness):
    inbox = Inbox()
    slow, other = Rounds(harness, inbox), Rounds(harness, inbox)
    publish(harness, "a")
    for _ in range(10):
        slow.notifier.run_round()
        other.run(after=2 * SECOND)
    assert (len(slow.calls), inbox.taken) == (1, [])
    other.run(after=LEASE)
    assert inbox.schedules == ["a"]


def test_the_oldest_events_are_dropped_and_counted_beyond_the_limits(harness, caplog):
    worker = Rounds(harness, inbox := Inbox(error=Unreachable("Down.")))
    worker.notifier.limits = LaneLimits(count=3)
    publish(harness, *map(str, range(450)))
    worker.run()
    assert (state(harness).waiting, state(harness).dropped) == (3, 447)
    harness.now += 2 * DAY
    publish(harness, "young")
    worker.run()
    inbox.error = None
    worker.run(after=DAY + 1)
    assert (inbox.schedules, state(harness).dropped) == (["young"], 450)
    assert harness.committer.store.backend.read_table(keys.notifications("inbox")) == {}
    assert "Dropped 2 events" in caplog.text


def test_a_worker_without_the_setting_keeps_events_for_one_that_has_it(harness):
    Rounds(harness, inbox := Inbox())
    harness.now += DAY
    without = Rounds(harness)
    publish(harness, "a")
    for _ in range(59):
        without.run(after=MINUTE)
    Rounds(harness, inbox)
    assert inbox.schedules == ["a"]


def test_a_receiver_that_no_worker_has_for_an_hour_is_forgotten(harness):
    Rounds(harness, Inbox())
    without = Rounds(harness)
    publish(harness, "a")
    without.run(after=2 * HOUR)  # It was cut off itself, and so may the others have been.
    assert state(harness).waiting == 1
    for _ in range(61):
        without.run(after=MINUTE)
    store = harness.committer.store
    assert (state(harness), store.notifications.are_wanted(harness.now)) == (None, False)
    assert store.backend.read_table(keys.notifications("inbox")) == {}


@pytest.mark.parametrize("text", ["{", '{"id": "1"}'])
def test_a_damaged_event_holds_up_no_other(harness, text):
    worker, store = Rounds(harness, inbox := Inbox()), harness.committer.store
    rank = [(keys.NEW_NOTIFICATIONS_BY_TIME, "bad", harness.now - 1)]
    store.backend.write([Write(put=[(keys.NEW_NOTIFICATIONS, "bad", text)], rank=rank)])
    publish(harness, "a")
    worker.run()
    assert "damaged" in state(harness).problem
    worker.run(after=SECOND)
    assert inbox.schedules == ["a"]
