"""How the receivers of events are doing, for `doctor` and the pages."""

from callstep.phrases import counted
from callstep.store.notifications import ReceiverState
from callstep.times import DAY, MINUTE, spoken

_UNCONFIGURED_AFTER = 3 * MINUTE  # A worker registers its receivers each minute.


def receiver_fault(receiver: ReceiverState, now: int) -> str | None:
    """Say why a receiver's events are not being delivered, if they are not."""
    if not receiver.waiting:
        return None
    waiting = f"{counted(receiver.waiting, 'event')} waiting"
    if now - receiver.configured_at > _UNCONFIGURED_AFTER:
        return (
            f"{receiver.name} has {waiting}, and no running worker has it in CALLSTEP_EVENTS_URL."
        )
    if receiver.failing_since is None:
        return None
    span = spoken(max(0, now - receiver.failing_since))
    return f"{_named(receiver)} has been failing for {span}, with {waiting}. {receiver.problem}"


def recent_drops(receiver: ReceiverState, now: int) -> str | None:
    if receiver.dropped_at is None or now - receiver.dropped_at > DAY:
        return None
    return (
        f"{_named(receiver)} has lost {counted(receiver.dropped, 'event')} that it did not take "
        f"in time, most recently {spoken(max(0, now - receiver.dropped_at))} ago."
    )


def receiver_summary(receiver: ReceiverState) -> str:
    taken = counted(receiver.delivered, "event")
    return f"{_named(receiver)} has taken {taken}, with {receiver.waiting:,} waiting."


def _named(receiver: ReceiverState) -> str:
    return f"{receiver.name} (address {receiver.position} of CALLSTEP_EVENTS_URL)"
