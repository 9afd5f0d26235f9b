"""Says who has the places of a limit, for whatever waits for one."""

from collections.abc import Collection

from callstep.core.committer import Committer
from callstep.engine.limits import LimitKind, owner_of
from callstep.phrases import counted
from callstep.store.limits import Usage

_MOST_NAMED = 5


def why_in_line(committer: Committer, limit: str) -> str:
    """Explain to a step or an execution in a limit's line what it waits for."""
    usage, (kind, owner) = committer.store.limits.usage(limit, _MOST_NAMED), owner_of(limit)
    holders = _named([name for name, _ in usage.holders], usage.holding)
    if kind is LimitKind.POOL:
        why = f"Waits for a place in pool '{owner}', which has {usage.size or 'none'}."
        return f"{why} Held by: {holders}.{_line(usage)}" if holders else why + _line(usage)
    if kind is LimitKind.SCHEDULE:
        why = f"Queued, as schedule '{owner.partition('/')[2]}' runs one execution at a time."
    elif usage.size:
        why = f"Queued, as the pipeline runs {counted(usage.size, 'execution')} at a time."
    else:
        return "Queued until a worker starts it."
    return f"{why} Running: {holders}.{_line(usage)}" if holders else why + _line(usage)


def pools_in_use(committer: Committer, most: int = 20) -> dict[str, Usage]:
    """Give each pool by name, with the first of its holders and of its line."""
    limits = committer.store.limits
    return {name: limits.usage(LimitKind.POOL.of(name), most) for name in limits.pools()}


def _named(names: Collection[str], total: int) -> str:
    return ", ".join(names) + (f" and {total - len(names):,} more" if total > len(names) else "")


def _line(usage: Usage) -> str:
    return f" {usage.waiting:,} are in line." if usage.waiting > 1 else ""
