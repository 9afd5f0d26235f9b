"""Says what an execution and its steps are doing, and why, for every place that shows that."""

from collections.abc import Iterable, Mapping
from functools import cache, partial

import attrs

from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.definition.plan import Plan, PlannedStep, instance_name
from callstep.engine.attempts import request_address
from callstep.engine.records import Attempt, ExecutionRecord, StepRecord, StepStatus, WaitReason
from callstep.engine.replies import UNREADABLE_REPLY
from callstep.errors import NotFound
from callstep.phrases import counted, did_you_mean, listed
from callstep.store.executions import UNREADABLE
from callstep.store.set_aside import SetAside
from callstep.times import DAY, SECOND, spoken, to_iso
from callstep.views.limits import why_in_line

_DEFAULT_RETENTION = 4 * DAY  # of an SQS queue
_SENDING = 3 * SECOND  # a request in the outbox for less than this is simply on its way
_SAMPLED_ITEMS, _MOST_SAMPLED_STEPS = 10, 50
_WORDS = {"CompletedWithFailures": "Completed with failures", "TimedOut": "Timed out"}
_WAITS = {
    WaitReason.SLOT: "Waits for a free slot.",
    WaitReason.S3: "Reads a value from a file.",
    WaitReason.ARTIFACTS: "Checks that its cached artifacts are unchanged.",
    WaitReason.INPUT_FILES: "Checks its input files for the cache.",
}


@attrs.frozen
class Label:
    """A state as people see it."""

    status: str  # the name of its symbol, and its class in the stylesheet
    word: str  # what it is called


ASKING = Label("asking", "Needs an answer")


@attrs.frozen
class StepView:
    """What a step is doing, for the pages, the commands and the test results."""

    planned: PlannedStep  # the step in its plan
    index: int | None  # its item, if it is a ForEach child
    record: StepRecord  # its open attempt has a live token: show that only to who may reply
    why: str  # a sentence on why it is as it is
    now: int  # when it was read
    never_starts: bool = False  # whether it is a child whose ForEach opens no more items

    @property
    def title(self) -> str:
        """What the pages call it. Commands use its name."""
        return title_of(self.planned, self.index)

    @property
    def label(self) -> Label:
        record = self.record
        if self.never_starts:
            return Label("blocked", "Never started")
        if record.reason == UNREADABLE:
            return Label("failed", "Unreadable")
        if self.asks_person:
            return ASKING
        if record.waits_for is WaitReason.RETRY:
            return Label("starting", "Retrying")
        if record.waits_for is WaitReason.POOL:
            return Label("starting", "Queued")
        if record.status is StepStatus.SUCCEEDED and (record.cached_from or record.copied_from):
            return Label("succeeded", "Cached" if record.cached_from else "Copied")
        return label_of(record.status)

    @property
    def asks_person(self) -> bool:
        return self.planned.kind.asks_person and self.record.open_attempt is not None

    @property
    def awaited_limit(self) -> str | None:
        """The limit in whose line it is."""
        place = self.record.place
        return place.limit if place and not place.held else None

    @property
    def duration(self) -> int | None:
        """How long it took, or has run so far. None if it has not started."""
        started_at = self.record.started_at
        return started_at and max(0, (self.record.ended_at or self.now) - started_at)

    @property
    def progress(self) -> float | None:
        """The share that is done, if it is at work and knows that."""
        record, loop = self.record, self.record.loop
        if loop and loop.items and record.started_at and not record.status.settled:
            return sum(loop.ended.values()) / (loop.items * len(self.planned.body))
        return record.open_attempt.progress if record.open_attempt else None


@attrs.frozen
class ExecutionView:
    execution: ExecutionRecord  # its head record
    plan: Plan  # what it runs
    steps: list[StepView]  # each after its dependencies, and children after their ForEach
    now: int  # when it was read
    set_aside: SetAside | None  # why no worker can go on with it, if so
    queued: str | None  # what it waits for, if it is queued


def why_set_aside(mark: SetAside) -> str:
    return (
        f"Set aside since {to_iso(mark.since)}. {mark.reason} Its replies are kept, and it goes on "
        "by itself once a worker can apply them."
    )


def title_of(planned: PlannedStep, index: int | None) -> str:
    if not planned.display_name:
        return instance_name(planned.name, index)
    return planned.display_name if index is None else f"{planned.display_name} {index}"


def unsaid_error(attempt: Attempt) -> str | None:
    """Give the type of an attempt's error, unless its reason says that already."""
    return None if (attempt.error or "") in (attempt.reason or "") else attempt.error


def label_of(status: str) -> Label:
    """Label the status of an execution, or the outcome of an attempt."""
    return Label(status.lower(), _WORDS.get(status, str(status)))


def execution_label(execution: ExecutionRecord) -> Label:
    return Label("starting", "Queued") if execution.is_queued else label_of(execution.status)


def view_execution(committer: Committer, execution: str, children: bool = True) -> ExecutionView:
    """View an execution. Without `children`, a ForEach costs the same however many items it has."""
    executions = Executions(committer)
    plan = committer.plan(executions.get(execution))
    top_level = [planned.name for planned in plan.top_level]
    head, records = executions.read(execution, None if children else top_level, lenient=True)
    names = []
    for name in top_level:
        names.append(name)
        if children and name in records and (loop := records[name].loop):
            names += child_names(plan, name, range(loop.opened))
    return _view(committer, head, records, names)


def view_steps(committer: Committer, execution: str, steps: list[str]) -> ExecutionView:
    """View only the named steps, such as one page of children. Each must pass `require_step`."""
    executions = Executions(committer)
    plan = committer.plan(executions.get(execution))
    places = [plan.locate(name) for name in steps]
    upstream = [
        instance_name(name, index) for planned, index in places for name in planned.upstream
    ]
    upstream += [planned.loop for planned, _ in places if planned.loop]
    return _view(committer, *executions.read(execution, {*steps, *upstream}, lenient=True), steps)


def awaited_limits(committer: Committer, seen: ExecutionView) -> list[str]:
    """Name the limits that the steps in view wait for, or the newest children of a ForEach."""
    names: list[str] = []
    for step in seen.steps:
        loop, name = step.record.loop, step.planned.name
        if loop and not step.record.status.settled and len(names) < _MOST_SAMPLED_STEPS:
            newest = child_names(seen.plan, name, range(loop.opened)[-_SAMPLED_ITEMS:])
            names += [child for child in newest if seen.plan.locate(child)[0].pool]
    children = view_steps(committer, seen.execution.id, names).steps if names else []
    return list(dict.fromkeys(filter(None, (it.awaited_limit for it in [*seen.steps, *children]))))


def require_step(committer: Committer, execution: ExecutionRecord, name: str) -> None:
    plan = committer.plan(execution)
    if not plan.has(name):
        if name in plan.steps:
            raise NotFound(
                f"Step '{name}' runs once for each item of '{plan.steps[name].loop}'. "
                f"Name that, or one of its children, such as '{name}-0'."
            )
        hint = did_you_mean(name, plan.steps)
        raise NotFound(f"Execution {execution.id} has no step '{name}'.{hint}")
    planned, index = plan.locate(name)
    if planned.loop and index is not None:
        parent = Executions(committer).read(execution.id, [planned.loop], True)[1].get(planned.loop)
        if index >= (items := parent.loop.items if parent and parent.loop else 0):
            raise NotFound(
                f"Execution {execution.id} has no step '{name}': "
                f"'{planned.loop}' has {counted(items, 'item')}, numbered from 0."
            )


def child_names(plan: Plan, loop: str, indexes: Iterable[int]) -> list[str]:
    body = [planned.name for planned in plan.steps.values() if planned.loop == loop]
    return [instance_name(name, index) for index in indexes for name in body]


def _view(
    committer: Committer, head: ExecutionRecord, records: Mapping[str, StepRecord], names: list[str]
) -> ExecutionView:
    plan, now = committer.plan(head), committer.clock()
    addresses = {
        name: address
        for name in names
        if (record := records.get(name))
        and (attempt := record.open_attempt)
        and now - (attempt.resent_at or attempt.started_at) > _SENDING
        and (address := request_address(record, plan.locate(name)[0], attempt))
    }
    held = committer.store.outbox.holds(list(addresses.values()))
    unsent = {name for name, is_held in zip(addresses, held, strict=True) if is_held}
    if committer.store.embedded:
        unsent.clear()  # There the outbox is only the far end of the queue; see local/pacer.py.
    steps, in_line = [], cache(partial(why_in_line, committer))
    for name in names:
        (planned, index), record = plan.locate(name), records.get(name) or StepRecord(name)
        never_starts = _never_starts(record, index, records.get(planned.loop or ""))
        if never_starts:
            why = f"Step '{planned.loop}' was stopped before this item's turn."
        elif record.status is StepStatus.PENDING:
            why = record.reason or _why_pending(head, planned, index, records)
        elif record.place and not record.place.held:
            why = in_line(record.place.limit)
        elif (attempt := record.open_attempt) and record.status is StepStatus.EXECUTING:
            why = _why_waiting(planned, record, attempt, name in unsent, now)
        else:
            why = _why(plan, planned, record, now)
        steps.append(StepView(planned, index, record, why, now, never_starts))
    queued = why_in_line(committer, head.places[-1].limit, head.id) if head.is_queued else None
    return ExecutionView(head, plan, steps, now, committer.store.set_aside.get(head.id), queued)


def _never_starts(record: StepRecord, index: int | None, parent: StepRecord | None) -> bool:
    if index is None or record.status is not StepStatus.PENDING or not (parent and parent.loop):
        return False
    is_over = parent.status.settled or parent.status is StepStatus.STOPPING
    return is_over and index >= parent.loop.opened


def _why_pending(
    head: ExecutionRecord,
    planned: PlannedStep,
    index: int | None,
    records: Mapping[str, StepRecord],
) -> str:
    names = (instance_name(name, index) for name in planned.upstream)
    awaited = [name for name in names if name not in records or not records[name].status.settled]
    if planned.on_failure and not head.ending:
        return "Runs if the execution fails."
    if head.status.ended:
        return "It was never started." if index is None else "Its item was never started."
    if head.is_queued and not awaited:
        return "Waits for its execution's turn."
    return f"Waits for {listed(awaited)}." if awaited else "Waits for its item's turn."


def _why_waiting(
    planned: PlannedStep, record: StepRecord, attempt: Attempt, unsent: bool, now: int
) -> str:
    if record.history and record.history[-1][1] == UNREADABLE_REPLY:
        return f"{record.history[-1][2]} `callstep dead-letters` says why. It waits for another."
    if attempt.returned is not None:
        return f"Its request is back on the queue. {attempt.returned}"
    if attempt.heard_at is not None:
        share = "" if attempt.progress is None else f"{attempt.progress:.0%} done; "
        remark = f" {attempt.message}" if attempt.message else ""
        return f"At work: {share}last heard {spoken(max(0, now - attempt.heard_at))} ago.{remark}"
    if unsent and planned.kind.channel != "lambda":  # A call stays in the outbox while it runs.
        return f"Its request to {record.target} is not sent yet. `callstep doctor` says why."
    why, age = _waiting(planned, record), now - (attempt.resent_at or attempt.started_at)
    if planned.kind.channel == "sqs" and age > _DEFAULT_RETENTION:
        why += (
            f" It is {spoken(age)} old, and SQS drops an unread request after 4 days by default; "
            "`callstep resend` sends it again."
        )
    return why


def _waiting(planned: PlannedStep, record: StepRecord) -> str:
    queue, due = str(record.target).rpartition("/")[2], to_iso(record.due or 0)
    return planned.kind.waiting.format(target=record.target, queue=queue, due=due)


def _why(plan: Plan, planned: PlannedStep, record: StepRecord, now: int) -> str:
    left = spoken(max(0, (record.due or now) - now))
    if record.waits_for is WaitReason.RETRY:
        return f"Tries again in {left}. The last attempt failed: {record.attempts[-1].reason}"
    if record.waits_for:
        return _WAITS[record.waits_for]
    if record.loop and not record.reason:
        counts = [f"{n:,} {status.lower()}" for status, n in record.loop.ended.items()]
        pooled = any(plan.steps[name].pool for name in planned.body)
        if running := record.loop.slots.running:
            counts.append(f"{running:,} running{' or waiting for a pool' if pooled else ''}")
        return counted(record.loop.items, "item") + (
            f"; steps: {', '.join(counts)}." if counts else "."
        )
    if record.status is StepStatus.STOPPING:
        return f"Asked to stop; it has {left} left to answer."
    if record.status is StepStatus.EXECUTING:
        return _waiting(planned, record)
    for verb, source in (("Cached", record.cached_from), ("Copied", record.copied_from)):
        if source and not record.reason:
            return f"{verb} from execution {source.rpartition('/')[2]}."
    sender = record.attempts[-1].sender if record.attempts else None
    return record.reason or (f"Answered by {sender}." if sender else "")
