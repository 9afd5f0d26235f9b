"""Says who has the places of a limit, for whatever waits for one."""

from collections.abc import Collection

import attrs

from callstep.core.committer import Committer
from callstep.engine.limits import LimitKind, owner_of
from callstep.engine.records import ExecutionRecord
from callstep.phrases import counted
from callstep.store.limits import Usage

_MOST_NAMED = 5


@attrs.frozen
class Claimant:
    """A step or an execution that has a place, or waits for one."""

    id: str  # of the execution
    step: str  # empty for the execution itself
    execution: ExecutionRecord | None  # None if it cannot be read
    since: int | None  # when it got its place


@attrs.frozen
class LimitView:
    kind: LimitKind
    owner: str  # the name of the pool or the pipeline, or "<pipeline>/<schedule>"
    usage: Usage
    cause: str  # a sentence on why those in its line wait
    holders: list[Claimant]  # the first few
    line: list[Claimant]  # the first few


def view_limit(committer: Committer, limit: str, most: int = _MOST_NAMED) -> LimitView:
    usage = committer.store.limits.usage(limit, most)
    since = dict(usage.holders)
    parts = {name: name.partition("/")[::2] for name in [*since, *usage.line]}
    heads = committer.store.executions.heads({id for id, _ in parts.values()}) if parts else {}
    found = {
        it: Claimant(id, step, heads.get(id), since.get(it)) for it, (id, step) in parts.items()
    }
    holders, line = ([found[name] for name in names] for names in (since, usage.line))
    return LimitView(*owner_of(limit), usage, _cause(limit, usage), holders, line)


def why_queued(committer: Committer, limit: str, execution: str) -> str:
    """Explain what a queued execution waits for, which may be only a worker."""
    limits = committer.store.limits
    usage = limits.usage(limit, 1)
    has_room = usage.size is None or usage.holding + usage.waiting <= usage.size
    if has_room or limits.is_granted(limit, execution):
        return "Queued until a worker starts it."
    return why_in_line(committer, limit)


def why_in_line(committer: Committer, limit: str) -> str:
    """Explain to a step or an execution in a limit's line what it waits for."""
    usage = committer.store.limits.usage(limit, _MOST_NAMED)
    holders = _named([name for name, _ in usage.holders], usage.holding)
    lead = "Held by" if owner_of(limit)[0] is LimitKind.POOL else "Running"
    return _cause(limit, usage) + (f" {lead}: {holders}." if holders else "") + _line(usage)


def _cause(limit: str, usage: Usage) -> str:
    kind, owner = owner_of(limit)
    if kind is LimitKind.POOL:
        return f"Waits for a place in pool '{owner}', which has {usage.size or 'none'}."
    if kind is LimitKind.SCHEDULE:
        return f"Queued, as schedule '{owner.partition('/')[2]}' runs one execution at a time."
    if usage.size:
        return f"Queued, as the pipeline runs {counted(usage.size, 'execution')} at a time."
    return "Queued until a worker starts it."


def pools_in_use(committer: Committer, most: int = 20) -> dict[str, Usage]:
    """Give each pool by name, with the first of its holders and of its line."""
    limits = committer.store.limits
    return {name: limits.usage(LimitKind.POOL.of(name), most) for name in limits.pools()}


def _named(names: Collection[str], total: int) -> str:
    return ", ".join(names) + (f" and {total - len(names):,} more" if total > len(names) else "")


def _line(usage: Usage) -> str:
    return f" {usage.waiting:,} are in line." if usage.waiting > 1 else ""
