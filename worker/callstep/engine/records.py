"""The state of an execution. These fields are the stored format: renaming one needs a migration."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

import attrs
import msgspec

from callstep.messages import ReplyStatus

# Raise this with a change that an earlier store cannot be read under, and add a migration. A new
# table or a new field with a default needs neither: an older worker sets such a record aside.
FORMAT = 2
ALWAYS_STORED = {"always_stored": True}  # for a field that is stored even with its default

# What happened: when, a stable name for it, and a sentence for people.
HistoryEntry = tuple[int, str, str]


class ExecutionStatus(StrEnum):
    EXECUTING = "Executing"
    STOPPING = "Stopping"
    SUCCEEDED = "Succeeded"
    COMPLETED_WITH_FAILURES = "CompletedWithFailures"
    FAILED = "Failed"
    STOPPED = "Stopped"

    @property
    def ended(self) -> bool:
        return self not in (ExecutionStatus.EXECUTING, ExecutionStatus.STOPPING)


class StepStatus(StrEnum):
    PENDING = "Pending"
    STARTING = "Starting"
    EXECUTING = "Executing"
    STOPPING = "Stopping"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    STOPPED = "Stopped"
    SKIPPED = "Skipped"
    BLOCKED = "Blocked"

    @property
    def settled(self) -> bool:
        """Whether the step has ended, or will never run."""
        return self in _SETTLED


_SETTLED = {
    StepStatus.SUCCEEDED,
    StepStatus.FAILED,
    StepStatus.STOPPED,
    StepStatus.SKIPPED,
    StepStatus.BLOCKED,
}


class Outcome(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    STOPPED = "Stopped"
    TIMED_OUT = "TimedOut"


class WaitReason(StrEnum):
    """What a step waits for, other than its dependencies or a reply."""

    SLOT = "slot"
    S3 = "s3"
    ARTIFACTS = "artifacts"
    INPUT_FILES = "input-files"
    RETRY = "retry"
    POOL = "pool"


class WorkKind(StrEnum):
    """What a commit may leave for a later one to do."""

    CONSIDER = "consider"  # the step's dependencies have settled
    SETTLED = "settled"  # the step has settled, and nothing has followed from that
    NOTIFY = "notify"  # tell the step's followers so, from the one at `number` on
    RESET = "reset"  # return the step to Pending, with `number` of its dependencies settled
    RESET_ITEMS = "reset-items"  # the same, for a ForEach whose inputs may change
    RECOUNT = "recount"  # keep the step, and set only that number
    STOP = "stop"  # go through the top level from `number` on, or a ForEach's items below it
    RESEND = "resend"  # the same
    ADMIT = "admit"  # start steps that wait for a slot, or the on-failure steps


class Work(NamedTuple):
    kind: WorkKind  # what to do
    step: str = ""  # to which step
    number: int = 0  # as its kind says


class _Record(msgspec.Struct, omit_defaults=True):
    """The base of the records that every commit writes. msgspec turns them into JSON's types.

    Each record gets an empty list or dict of its own for such a default.
    """


class Attempt(_Record):
    token: str  # what its reply must carry
    started_at: int  # when its request was committed
    ended_at: int | None = None  # None while it is open
    outcome: Outcome | None = None  # None while it is open
    accepted: ReplyStatus | None = None  # the status of the reply that ended it, if one did
    reason: str | None = None  # why it did not succeed
    error: str | None = None  # the name that retry policies matched
    sender: str | None = None  # who answered, where that is known
    heard_at: int | None = None  # when its latest heartbeat was sent
    progress: float | None = None  # from 0 to 1, as a heartbeat last said
    message: str | None = None  # as a heartbeat last said
    control_queue: str | None = None  # where a `Stopping` reaches its process
    resends: int = 0  # how often a person had its request sent again
    resent_at: int | None = None  # when that last happened
    is_large: bool = False  # whether its arguments go through the artifact root
    read_by: int | None = None  # no timeout falls before this, as its stored outputs are being read
    # The runs of its job, oldest first: by id, whether each said that it had ended.
    deliveries: dict[str, bool] = {}
    returned: str | None = None  # why its request is back on the queue, while it is
    reference: str | None = None  # of deferred work that its handler can cancel

    def __repr__(self) -> str:
        """Leave out the token, which must not reach a log."""
        return f"Attempt(started_at={self.started_at}, outcome={self.outcome})"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        """Do the same for rich, to which msgspec would give every field."""
        return [("started_at", self.started_at), ("outcome", self.outcome)]

    @property
    def promises_heartbeats(self) -> bool:
        """Whether a process has the job that sends heartbeats even if the step asks for none."""
        return not next(reversed(self.deliveries.values()), True)


class Slots(_Record):
    """Counts running steps against a cap. Those that wait form a list through `next_in_line`."""

    running: int = 0  # how many steps hold a slot
    first: str | None = None  # the step at the front of the line
    last: str | None = None  # the step at its end

    def has_room(self, cap: int | None) -> bool:
        return cap is None or self.running < cap


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    """A claim on one of the places of a limit that executions share, such as a pool."""

    limit: str  # its name; see `engine/limits.py`
    since: int  # when the claim was made
    held: bool = False  # False while it waits in line


class Loop(_Record):
    """How far a ForEach has come."""

    items: int  # how many it has
    opened: int = 0  # how many have been started
    ended: dict[str, int] = {}  # children, by status
    slots: Slots = msgspec.field(default_factory=Slots)  # its children, against MaxConcurrency
    best: tuple[int, Any] | None = None  # the selector's index and value so far
    failure: str | None = None  # the first failure among its children that cannot be tolerated
    # These three are kept only if it tolerates failures.
    item_failure: str | None = None  # the first of the other failures
    failed_items: int = 0  # how many have ended with a failed child
    blocked_items: int = 0  # how many others have ended with a blocked one
    valid_from: int = 0  # children that settled before this retry had other inputs

    def keeps(self, child: "StepRecord", index: int) -> bool:
        """Say whether a child's record counts. A retry resets a child only on opening its item."""
        is_valid = child.status is StepStatus.SUCCEEDED and child.retries >= self.valid_from
        return index < self.opened or is_valid


class StepRecord(_Record):
    """The state of one step. A step that nothing has touched yet has no record."""

    name: str  # with its item's index, if it is a ForEach child
    status: StepStatus = StepStatus.PENDING  # see the diagram in docs/architecture.md
    settled_upstream: int = 0  # how many of its dependencies have settled
    started_at: int | None = None  # None until it starts
    ended_at: int | None = None  # when it settled
    reason: str | None = None  # why it settled as it did
    target: str | None = None  # the queue, function or task that it calls
    arguments: Mapping[str, Any] | None = None  # its resolved inputs
    outputs: Mapping[str, Any] | None = None  # cast to their types
    attempts: list[Attempt] = []  # oldest first, after the archived ones
    archived_attempts: int = 0  # how many the store keeps apart from this record
    archive_pages: int = 0  # in how many pages it keeps them, with the history of their time
    first_attempt_at: int | None = None  # since the execution was last retried, for retry policies
    earlier_attempts: int = 0  # made before the execution was last retried
    due: int | None = None  # when the engine must look at the step again
    waits_for: WaitReason | None = None  # set unless it waits for dependencies or a reply
    lookup: str | None = None  # the id of its lookup, while it waits for one
    fetched: Mapping[str, Any] | None = None  # what its JsonGets have read so far
    # For the cache: digests of the input files' "content" and "identity", if they could be checked.
    input_files: dict[str, str] | None = None
    slots_held: int = 0  # first its ForEach's, then the execution's
    next_in_line: str | None = None  # the step behind it, while it waits for a slot
    place: Place | None = None  # in its pool, while it waits for one or has an open attempt
    cached_from: str | None = None  # the ARN of the execution whose success it reused
    copied_from: str | None = None  # the ARN of the source, in a selective execution
    stops: int = 0  # how many of its execution's stops it has taken into account
    retries: int = 0  # how often its execution had been retried when it settled
    handled: bool = False  # whether its failure has set off another step
    # In the first child of an unfinished item, if failures are tolerated: its children, by status.
    item_ended: dict[str, int] | None = None
    loop: Loop | None = None  # set for a ForEach that has its items
    history: list[HistoryEntry] = []  # oldest first

    @property
    def attempt_count(self) -> int:
        return self.archived_attempts + len(self.attempts)

    @property
    def open_attempt(self) -> Attempt | None:
        """The attempt that waits for its reply."""
        return self.attempts[-1] if self.attempts and self.attempts[-1].outcome is None else None


class ExecutionRecord(_Record, kw_only=True):
    """The head of an execution. Every commit rewrites it, so it holds none of the data."""

    # Older releases refuse it. As the result of a factory, it is stored though it is the default.
    format: int = msgspec.field(default_factory=lambda: FORMAT)
    id: str  # the last part of its ARN
    pipeline: str  # the name of its pipeline
    pipeline_arn: str  # the first part of its ARN
    version: int  # of its pipeline; 0 for a draft
    definition: str  # the digest of that version's definition
    created_at: int  # when it started
    modified_at: int  # when it last changed
    status: ExecutionStatus = ExecutionStatus.EXECUTING  # it ends once all its steps have settled
    ended_at: int | None = None  # None while it runs
    reason: str | None = None  # why it did not succeed
    asked_version: int | str | None = None  # the number or alias that its start named
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    role_arn: str | None = None  # kept for SageMaker's API, and not used
    max_parallel: int | None = None  # the most steps that call out at once
    use_cache: bool = True  # whether its steps may reuse earlier successes
    job_routes: dict[str, str] | None = None  # its job queues, by patterns of instance types
    source_arn: str | None = None  # the execution that a selective one reads from
    selected: list[str] | None = None  # the steps of a selective execution
    request_tokens: list[str] = []  # of the latest stops and retries
    retries: int = 0  # how often it was retried
    schedule: str | None = None  # the name of the schedule that started it
    scheduled_time: str | None = None  # the due time that it stands for, in the schedule's zone
    source_started_at: int | None = None  # in a rerun: the start of the first of its sources
    limits: list[str] = []  # in which it needs a place to run, in this order
    places: list[Place] = []  # in the first of those; only the last may wait

    unsettled: int = 0  # how many main steps, or after them on-failure steps, have not settled
    slots: Slots = msgspec.field(default_factory=Slots)  # its running steps, against `max_parallel`
    halted_by: str | None = None  # the Fail step that ran
    first_failed: str | None = None  # the name of a step
    first_stopped: str | None = None  # the name of a step
    unhandled_count: int = 0  # how many failures have set off no step
    unhandled: list[str] = []  # the first few of those
    # Set once the main steps have settled, if the plan has on-failure steps.
    ending: ExecutionStatus | None = None  # the status that it ends with, whatever happens now
    failed_step: str | None = None  # the step that `reason` names
    stops_before_ending: int = 0  # these do not concern the on-failure steps
    stops: int = 0  # how often it was stopped
    stop_grace: int = 0  # how long handlers have to answer the latest stop
    backlog_start: int = 0  # the first page of the work that commits have left for later
    backlog_end: int = 0  # the page after the last
    history: list[HistoryEntry] = []  # oldest first

    @property
    def has_backlog(self) -> bool:
        return self.backlog_start < self.backlog_end

    @property
    def is_queued(self) -> bool:
        """Whether it waits for other executions to end. None of its steps starts meanwhile."""
        return bool(self.places) and not self.places[-1].held

    @property
    def arn(self) -> str:
        return f"{self.pipeline_arn}/execution/{self.id}"


@attrs.frozen
class CacheEntry:
    saved_at: int  # when the step succeeded
    execution_arn: str  # where it did
    outputs: dict[str, Any]  # what it gave
    fingerprint: dict[str, str]  # the parts of the latest key, to explain a miss
    expires_at: int | None = None  # for clean-up; a hit goes by the reading step's own ExpireAfter
    outdated_code: str | None = None  # the definition's digest of the code, if other code ran
    artifacts: str | None = None  # the digest of the files that its outputs name, as they were


@attrs.frozen
class LastSuccess:
    """What a step gave in the latest execution in which it succeeded. It outlives that one."""

    execution: str  # its id
    outputs: dict[str, Any]  # those that are small, or that a LastOutput read at the time
    left_out: list[str] = attrs.Factory(list)  # the names of the others
