"""Starts executions, and acts on them."""

import getpass
import hashlib
import os
import secrets
import socket
import string
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any

import attrs

from callstep import jsontext
from callstep.core.committer import Committer, NewExecution, missing_execution, spelled
from callstep.core.job_queues import job_routes
from callstep.core.pipelines import Pipelines, check_parallelism
from callstep.core.pools import Pools
from callstep.definition.schedules import Overlap, Schedule
from callstep.engine.casts import bind_parameters
from callstep.engine.events import ReplyReceived, Resend, Retry, Start, Stop, Update
from callstep.engine.gates import SourceExecution
from callstep.engine.limits import LimitKind
from callstep.engine.records import ExecutionRecord, StepRecord
from callstep.engine.replies import Verdict
from callstep.engine.selection import Selection, select
from callstep.engine.transaction import parameter_key
from callstep.errors import Conflict, Damaged, InvalidInput, NotFound
from callstep.messages import MAX_MESSAGE_BYTES, TOKEN, Reply, too_large
from callstep.phrases import did_you_mean, listed, unquoted
from callstep.store.backend import Write
from callstep.store.pipelines import DRAFT, PipelineRecord, VersionRecord

MOST_STARTS = 10_000  # in one call or backfill
_ID_ALPHABET = string.ascii_lowercase + string.digits
_STOP_BATCH = 200


@attrs.frozen(kw_only=True)
class StartOptions:
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    role_arn: str | None = None  # kept for SageMaker's API, and not used
    max_parallel: int | None = None  # by default, the pipeline's
    version: int | str | None = None  # a number or an alias; by default, the latest
    draft: VersionRecord | None = None  # from `Pipelines.draft`; it is run instead of `version`
    use_cache: bool = True  # whether steps may reuse earlier successes
    selection: Selection | None = None  # set to run only some steps
    request_token: str | None = None  # starting again with the same gives the same execution
    schedule: Schedule | None = None  # the schedule that starts it
    due: int = 0  # the time of that schedule that it stands for


WantedStart = tuple[Mapping[str, Any], StartOptions]  # the parameters first


def id_from(*parts: object) -> str:
    """Make an execution's id that follows from `parts`, so that a start can be repeated."""
    seed = hashlib.sha256(ascii(parts).encode())
    return spelled(int.from_bytes(seed.digest()[:16]), _ID_ALPHABET, 12)


def login_name() -> str:
    """Name the user of this process, for a history that records who acted."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def execution_id(id_or_arn: str) -> str:
    return unquoted(id_or_arn).rpartition("/")[2].lower()


@attrs.frozen
class Executions:
    """The operations on executions. Wherever one is named, its id and its ARN both do."""

    committer: Committer

    def start(
        self,
        name: str,
        parameters: Mapping[str, Any] | None = None,
        options: StartOptions | None = None,
    ) -> ExecutionRecord:
        return self.start_many(name, [(parameters or {}, options or StartOptions())])[0]

    def start_many(self, name: str, starts: Sequence[WantedStart]) -> list[ExecutionRecord]:
        """Start executions in this order, in few writes. If any start is refused, none is made."""
        ids = [self._new_id(name, options) for _, options in starts]
        pending, started = dict(zip(ids, starts, strict=True)), {}
        maybe_started = [id for id, (_, options) in pending.items() if options.request_token]
        while pending:
            for id in self.committer.store.executions.existing(maybe_started):
                started[id] = self.get(id)
                self._require_same_start(started[id], *pending.pop(id))
            for execution in self.try_starts(name, pending):
                started[execution.id] = execution
                del pending[execution.id]
            maybe_started = list(pending)
        return [started[id] for id in ids]

    def try_starts(
        self, name: str, starts: Mapping[str, WantedStart], also: Write | None = None
    ) -> list[ExecutionRecord]:
        """Try once to start an execution under each id, and give those that were made."""
        if not starts:
            return []
        pipeline, prepared = Pipelines(self.committer).get(name), []
        if also is None:  # Else a worker calls, whose report is old if the machine has slept.
            self._require_embedded_worker()
        versions: dict[object, tuple[VersionRecord, dict[str, str] | None]] = {}
        for id, (parameters, options) in starts.items():
            if (wanted := options.draft or options.version) not in versions:
                versions[wanted] = self._runnable(pipeline, options)
            head = self._new_head(id, pipeline, *versions[wanted], options)
            asked = options.selection
            source = self._source(name, asked.source) if asked and asked.source else None
            if earlier := source and source.execution:  # A rerun is for the same day.
                head.scheduled_time = earlier.scheduled_time
                head.source_started_at = earlier.source_started_at or earlier.created_at
            prepared.append(
                NewExecution(head, Start(id, parameters, asked, source), pipeline, also)
            )
        return [new.execution for new in compress(prepared, self.committer.create(prepared))]

    def read(
        self, execution: str, steps: Collection[str] | None = (), lenient: bool = False
    ) -> tuple[ExecutionRecord, dict[str, StepRecord]]:
        """Read an execution with the records of the named steps, or of all for None.

        With `lenient`, for showing it, what is damaged is left out.
        """
        found = self.committer.store.executions.read(execution_id(execution), steps, lenient)
        if found is None:
            raise missing_execution(execution)
        if found[0].retries and found[1]:
            self._reset_outdated_children(*found, lenient)
        return found

    def get(self, execution: str) -> ExecutionRecord:
        return self.read(execution)[0]

    def parameters(self, execution: ExecutionRecord, strict: bool = False) -> dict[str, Any]:
        """Read an execution's parameters. To act on them, be `strict` about one that is lost."""
        keys = {parameter_key(name): name for name in self.committer.plan(execution).parameters}
        values = self.committer.store.executions.values(execution.id, list(keys))
        if strict and (lost := keys.keys() - values.keys()):
            raise Damaged(f"Execution {execution.id} has lost its parameter '{keys[min(lost)]}'.")
        return {keys[key]: value for key, value in values.items()}

    def latest(self, pipeline: str) -> ExecutionRecord | None:
        """Find the latest execution of a stored version. That of a draft was an experiment."""
        found = self.committer.store.executions.scan(pipeline, page=10)
        return next((each for each in found if each.version != DRAFT), None)

    def step(self, execution: str, name: str) -> StepRecord:
        """Read one step, or raise NotFound with the nearest name."""
        head, records = self.read(execution, [name])
        if not (plan := self.committer.plan(head)).has(name):
            hint = did_you_mean(name, plan.steps)
            raise NotFound(f"Execution {head.id} has no step '{name}'.{hint}")
        return records.get(name) or StepRecord(name)

    def has_worker(self) -> bool:
        return bool(self.committer.store.workers.alive(self.committer.clock()))

    def stop(self, execution: str, request_token: str | None = None) -> ExecutionRecord:
        grace = self.committer.settings.stop_grace
        return self.committer.commit_one(Stop(execution_id(execution), grace, request_token))[1]

    def queued(self, pipeline: str) -> list[str]:
        """List the ids of a pipeline's queued executions, the next first."""
        return self.committer.store.limits.queued_ids(Pipelines(self.committer).get(pipeline).name)

    def stop_queued(self, ids: Sequence[str]) -> list[ExecutionRecord]:
        """Stop those of the executions that are still queued, and give them."""
        grace, stopped, faults = self.committer.settings.stop_grace, {}, []
        # From the end of the line, so that no stop gives its turn to another of these.
        stops = [Stop(id, grace, only_if_queued=True) for id in reversed(ids)]
        for first in range(0, len(stops), _STOP_BATCH):
            committed = self.committer.commit(stops[first : first + _STOP_BATCH])
            stopped.update(committed.executions)
            faults += [
                result
                for result in committed.results
                if isinstance(result, Exception) and not isinstance(result, Conflict | NotFound)
            ]
        if faults:
            raise faults[0]
        return [stopped[id] for id in ids if id in stopped]

    def retry(
        self, execution: str, max_parallel: int | None = None, request_token: str | None = None
    ) -> ExecutionRecord:
        check_parallelism(max_parallel)
        # Always under a token: were the commit's answer lost, deciding again could retry twice.
        token, head = request_token or secrets.token_hex(8), self.get(execution)
        plan, pipeline = self.committer.plan(head), Pipelines(self.committer).get(head.pipeline)
        Pools(self.committer).require(plan.pools)
        routes = head.job_routes and job_routes(self.committer, plan)
        limits = _limits(pipeline, head.schedule if len(head.limits) > 1 else None)
        event = Retry(head.id, max_parallel, token, routes, limits)
        return self.committer.commit_one(event)[1]

    def update(
        self,
        execution: str,
        display_name: str | None = None,
        description: str | None = None,
        max_parallel: int | None = None,
    ) -> ExecutionRecord:
        check_parallelism(max_parallel)
        event = Update(execution_id(execution), display_name, description, max_parallel)
        return self.committer.commit_one(event)[1]

    def resend(self, execution: str, step: str | None = None) -> None:
        """Send again the request of one step, or those of a ForEach or of the whole execution."""
        self.committer.commit_one(Resend(execution_id(execution), step or ""))

    def delete(self, execution: str, force: bool = False) -> None:
        if not self.committer.store.slices.delete(execution_id(execution), force=force):
            raise missing_execution(execution)

    def reply(
        self, reply: Reply, refuse_bad_outputs: bool = False
    ) -> tuple[Verdict, ExecutionRecord]:
        """Commit a reply. Raises NotFound for an unknown token, and Conflict for a second outcome.

        With `refuse_bad_outputs`, as for a person's typing, an output that is misnamed or cannot
        be cast raises InvalidInput instead of being ignored or failing the attempt.
        """
        try:
            size = len(jsontext.dumps([reply.outputs, reply.reason]))
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"The outputs cannot be written as JSON: {error}") from None
        if size > MAX_MESSAGE_BYTES:
            raise InvalidInput(too_large("The reply", size))
        return self.committer.replies.run((reply, refuse_bad_outputs), self._commit_replies)

    def token_of(self, execution: str, step: str) -> str:
        """Give the live token of a waiting step."""
        if (record := self.step(execution, step)).open_attempt is None:
            raise Conflict(f"Step '{step}' is not waiting for a reply; it is {record.status}.")
        return record.open_attempt.token

    def _commit_replies(
        self, replies: list[tuple[Reply, bool]]
    ) -> list[tuple[Verdict, ExecutionRecord] | Exception]:
        store = self.committer.store
        tokens = [reply.token for reply, _ in replies if TOKEN.fullmatch(reply.token)]
        steps = dict(zip(tokens, store.executions.locate(tokens), strict=True))
        events = {
            position: ReplyReceived(*step, reply, refuse_bad_outputs)
            for position, (reply, refuse_bad_outputs) in enumerate(replies)
            if (step := steps.get(reply.token))
        }
        if len(events) < len(replies):
            store.require_same()
        committed = self.committer.commit(list(events.values()))
        verdicts = dict(zip(events, committed.results, strict=True))

        def outcome(position: int) -> tuple[Verdict, ExecutionRecord] | Exception:
            if (event := events.get(position)) is None:
                return NotFound("No step has this token.")
            if (verdict := verdicts[position]) is Verdict.CONFLICTING:
                return Conflict(
                    f"Step '{event.step}' has already accepted another outcome for this token."
                )
            if isinstance(verdict, Exception):
                return verdict
            return verdict, committed.executions[event.execution]

        return [outcome(position) for position in range(len(replies))]

    def _reset_outdated_children(
        self, head: ExecutionRecord, records: dict[str, StepRecord], lenient: bool
    ) -> None:
        """Show as Pending the children that a retry will reset when it reaches their item."""
        plan = self.committer.plan(head)
        places = {name: plan.locate(name) for name in records}
        loops = {step.loop for step, _ in places.values() if step.loop}
        if unread := loops - records.keys():
            found = self.committer.store.executions.read(head.id, unread, lenient)
        parents = records | (found[1] if unread and found else {})
        for name, (step, index) in places.items():
            if step.loop and index is not None:
                old, parent = records[name], parents.get(step.loop)
                if not (parent and parent.loop and parent.loop.keeps(old, index)):
                    records[name] = StepRecord(name, attempts=old.attempts, history=old.history)

    def _new_id(self, name: str, options: StartOptions) -> str:
        return id_from(name, options.request_token or self.committer.new_token())

    def _runnable(
        self, pipeline: PipelineRecord, options: StartOptions
    ) -> tuple[VersionRecord, dict[str, str] | None]:
        """Give the version to run and its job queues, or raise if it needs what does not exist."""
        committer = self.committer
        version = options.draft or Pipelines(committer).version(pipeline, options.version)
        plan = committer.store.pipelines.plan(pipeline.name, version.definition)
        Pools(committer).require(plan.pools)
        return version, job_routes(committer, plan)

    def _new_head(
        self,
        id: str,
        pipeline: PipelineRecord,
        version: VersionRecord,
        routes: dict[str, str] | None,
        options: StartOptions,
    ) -> ExecutionRecord:
        check_parallelism(options.max_parallel)
        now, schedule = self.committer.clock(), options.schedule
        takes_turns = schedule and schedule.overlap is not Overlap.ALLOW
        return ExecutionRecord(
            id=id,
            pipeline=pipeline.name,
            pipeline_arn=pipeline.arn,
            version=version.number,
            asked_version=options.version,
            definition=version.definition,
            created_at=now,
            modified_at=now,
            display_name=options.display_name,
            description=options.description,
            role_arn=options.role_arn or pipeline.role_arn,
            max_parallel=options.max_parallel or pipeline.max_parallel,
            use_cache=options.use_cache,
            job_routes=routes,
            schedule=schedule.name if schedule else None,
            scheduled_time=schedule.local(options.due) if schedule else None,
            limits=_limits(pipeline, schedule.name if schedule and takes_turns else None),
        )

    def _source(self, pipeline: str, execution: str) -> SourceExecution:
        head, steps = self.read(execution, None)
        if head.pipeline != pipeline:
            raise InvalidInput(f"Execution {head.id} is one of pipeline '{head.pipeline}'.")
        return SourceExecution(
            head, self.committer.plan(head), steps, self.parameters(head, strict=True)
        )

    def _require_same_start(
        self, execution: ExecutionRecord, parameters: Mapping[str, Any], options: StartOptions
    ) -> None:
        """Refuse a request token that is reused to ask for something else."""
        plan, used = self.committer.plan(execution), self.parameters(execution, strict=True)
        selection, source = options.selection, execution.source_arn
        found = source and self.committer.store.executions.read(execution_id(source))
        inherited = self.parameters(found[0], strict=True) if found else used if source else {}
        try:
            known = {name: value for name, value in inherited.items() if name in plan.parameters}
            asked = bind_parameters(plan, {**known, **parameters})
            steps = selection and select(plan, selection.steps, selection.outputs)
        except InvalidInput:
            asked, steps = None, execution.selected
        asked_source = selection and selection.source and execution_id(selection.source)
        same = {
            "parameters": asked == used,
            "version": options.version in (execution.asked_version, execution.version),
            "use of the cache": options.use_cache == execution.use_cache,
            "selected steps": set(steps or ()) == set(execution.selected or ()),
            "source execution": asked_source == (source and execution_id(source)),
        }
        if different := [what for what, is_same in same.items() if not is_same]:
            raise Conflict(
                f"This request token has started execution {execution.id}, which differs in its "
                f"{listed(different)}. Use a new token for another start."
            )

    def _require_embedded_worker(self) -> None:
        if self.committer.store.embedded and not self.has_worker():
            raise Conflict(
                "Nothing would run this execution: no store is configured, and embedded mode is "
                "not running in this folder. Use `callstep run FILE`, start it inside "
                "`with embedded(handlers=[...]):` or beside `callstep dev`, or set "
                "CALLSTEP_STORE_URL."
            )


def _limits(pipeline: PipelineRecord, schedule: str | None) -> list[str]:
    """Name the limits in which an execution needs a place, if it takes turns in `schedule`."""
    own = LimitKind.PIPELINE.of(pipeline.name)
    if schedule:  # The pipeline may have a limit by the time of its turn.
        return [LimitKind.SCHEDULE.of(pipeline.name, schedule), own]
    return [own] if pipeline.max_active else []
