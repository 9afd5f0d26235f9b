"""Ways to break the production code on purpose. The simulator must notice each."""

import re
from itertools import count

import attrs
from msgspec.structs import replace

from callstep.aws.consumer import QueueConsumer
from callstep.engine import ending, events, replies, retry, sweeps, triggers
from callstep.engine.kinds import foreach
from callstep.runtime import notifier, schedule_starter
from callstep.runtime.transports import Performed
from callstep.store import keys, limits
from callstep.store.executions import ExecutionStore
from callstep.store.limits import LimitStore
from callstep.store.set_aside import SetAsideStore
from callstep.store.snapshot import Snapshot
from callstep.times import MINUTE


def remove_the_version_check(patch):
    write = Snapshot.write
    patch(Snapshot, "write", lambda *given: attrs.evolve(write(*given), expect=[]))


def remove_the_stale_token_check(patch):
    receive = replies.receive

    def receive_for_the_latest_attempt(tx, step, reply, typed):
        latest = tx.step(step).attempts[-1].token
        return receive(tx, step, attrs.evolve(reply, token=latest), typed)

    patch(replies, "receive", receive_for_the_latest_attempt)


def delete_before_the_commit(patch):
    receive = QueueConsumer.receive

    def receive_and_delete(consumer):
        if messages := receive(consumer):
            consumer.delete(*messages)
            consumer.flush()
        return messages

    patch(QueueConsumer, "receive", receive_and_delete)


def take_a_failed_send_for_done(patch):
    patch(Performed, "fail", lambda performed, task, error: performed.finish(task))


def start_steps_whatever_they_need(patch):
    patch(triggers, "unmet_dependencies", lambda run, node, index: None)


def let_a_resend_revive_an_execution(patch):
    resend = events._resend

    def revive(tx, step):
        return retry.retry(tx) if tx.execution.status.ended else resend(tx, step)

    patch(events, "_resend", revive)


def lease_for_a_minute(patch):
    claim = ExecutionStore.claim_due

    def claim_for_a_minute(store, index, due, until, limit):
        return claim(store, index, due, until + MINUTE, limit)

    patch(ExecutionStore, "claim_due", claim_for_a_minute)


def fire_timeouts_without_a_drain(patch):
    patch("callstep.runtime.worker.Worker._watermark", lambda worker: worker.committer.clock())


def ignore_caps(patch):
    patch("callstep.engine.records.Slots.has_room", lambda slots, cap: True)


def leave_tokens_behind(patch):
    patch("callstep.store.slices._TOKEN", re.compile("no token"))


def lose_the_replies_of_what_is_set_aside(patch):
    add = SetAsideStore.add
    patch(
        SetAsideStore, "add", lambda store, id, reason, kept, now: add(store, id, reason, [], now)
    )


def stop_only_the_first_page(patch):
    sweep = sweeps.sweep
    patch(sweeps, "sweep", lambda tx, work: work.number or sweep(tx, work))


def end_without_the_on_failure_steps(patch):
    patch(ending, "awaits_on_failure", lambda tx: False)


def tolerate_one_failure_more(patch):
    decide = foreach._ending

    def overlook_one(record, step, loop):
        return decide(record, step, replace(loop, failed_items=max(0, loop.failed_items - 1)))

    patch(foreach, "_ending", overlook_one)


def take_a_failed_delivery_for_done(patch):
    call = notifier._call
    patch(notifier, "_call", lambda *given: [None for _ in call(*given)])


def grant_without_counting_the_holders(patch):
    size = LimitStore.size
    patch(LimitStore, "size", lambda store, limit: (size(store, limit) or 9) + 1)


def keep_a_place_after_the_attempt(patch):
    def leave_only_the_line(write, limit, claimant):
        write.unrank.append((keys.line(limit), claimant))

    patch(limits, "leave", leave_only_the_line)


def start_a_due_time_under_any_id(patch):
    numbers = count()
    patch(schedule_starter, "scheduled_id", lambda record, due: f"any{next(numbers):09}")
