"""Says who has the places of a limit, for whatever waits for one."""

from contextlib import suppress

import attrs

from callstep.core.committer import Committer
from callstep.core.pools import how_to_create
from callstep.definition.plan import Plan
from callstep.engine.limits import LimitKind, owner_of
from callstep.engine.records import ExecutionRecord
from callstep.errors import Damaged, DefinitionError, NotFound
from callstep.phrases import counted
from callstep.store.limits import Usage

_MOST_NAMED = 5


@attrs.frozen
class Claimant:
    """A step or an execution that has a place, or waits for one."""

    id: str  # of the execution
    step: str  # empty for the execution itself
    execution: ExecutionRecord | None  # None if it cannot be read
    plan: Plan | None  # what the execution runs, if this is a step and that can be read
    since: int | None  # when it got its place


@attrs.frozen
class LimitView:
    kind: LimitKind
    owner: str  # the name of the pool or the pipeline, or "<pipeline>/<schedule>"
    usage: Usage
    cause: str  # a sentence on why those in its line wait
    awaits_worker: bool  # whether the execution that asks has its turn, and waits for no other
    holders: list[Claimant]  # the first few
    line: list[Claimant]  # the first few


def view_limit(
    committer: Committer, limit: str, most: int = _MOST_NAMED, execution: str = ""
) -> LimitView:
    """Describe a limit. Name the `execution` if it is the one that is queued there."""
    limits, (kind, owner) = committer.store.limits, owner_of(limit)
    usage = limits.usage(limit, most)
    has_room = usage.size is None or usage.holding + usage.waiting <= usage.size
    awaits_worker = kind is not LimitKind.POOL and (has_room or limits.is_granted(limit, execution))
    cause = "Queued until a worker starts it." if awaits_worker else _cause(kind, owner, usage)
    since = dict(usage.holders)
    parts = {name: name.partition("/")[::2] for name in [*since, *usage.line]}
    heads = committer.store.executions.heads({id for id, _ in parts.values()}) if parts else {}
    plans = {id: _plan(committer, it) for id, it in heads.items() if kind is LimitKind.POOL}
    found = {
        it: Claimant(id, step, heads.get(id), plans.get(id), since.get(it))
        for it, (id, step) in parts.items()
    }
    holders, line = ([found[name] for name in names] for names in (since, usage.line))
    return LimitView(kind, owner, usage, cause, awaits_worker, holders, line)


def why_in_line(committer: Committer, limit: str, execution: str = "") -> str:
    """Explain to a step in a limit's line, or to a queued `execution`, what it waits for."""
    seen = view_limit(committer, limit, execution=execution)
    if seen.awaits_worker:
        return seen.cause
    lead = "Held by" if seen.kind is LimitKind.POOL else "Running"
    holders = f" {lead}: {_holders(seen.usage)}." if seen.holders else ""
    return seen.cause + holders + _line(seen.usage)


def _plan(committer: Committer, execution: ExecutionRecord) -> Plan | None:
    with suppress(Damaged, DefinitionError, NotFound):
        return committer.plan(execution)
    return None


def _cause(kind: LimitKind, owner: str, usage: Usage) -> str:
    if usage.is_missing:
        return f"Waits for pool '{owner}', which no longer exists. {how_to_create(owner)}."
    if kind is LimitKind.POOL:
        return f"Waits for a place in pool '{owner}', which has {usage.size or 'none'}."
    if kind is LimitKind.SCHEDULE:
        return f"Queued, as schedule '{owner.partition('/')[2]}' runs one execution at a time."
    return f"Queued, as the pipeline runs {counted(usage.size or 0, 'execution')} at a time."


def pools_in_use(committer: Committer, most: int = 20) -> dict[str, Usage]:
    """Give each pool that exists or is waited for, with the first of its holders and its line."""
    limits = committer.store.limits
    return {name: limits.usage(LimitKind.POOL.of(name), most) for name in limits.pool_names()}


def missing_pool_note(name: str, usage: Usage) -> str | None:
    """Tell an operator about a deleted pool for which steps wait."""
    if not usage.is_missing:
        return None
    steps = counted(usage.waiting, "step")
    return f"Pool '{name}' no longer exists, and has {steps} in line. {how_to_create(name)}."


def _holders(usage: Usage) -> str:
    more = usage.holding - len(usage.holders)
    return ", ".join(name for name, _ in usage.holders) + (
        f" and {more:,} more" if more > 0 else ""
    )


def _line(usage: Usage) -> str:
    return f" {usage.waiting:,} are in line." if usage.waiting > 1 else ""
