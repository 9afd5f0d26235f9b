"""Creates, changes and deletes pipelines."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from callstep import logs
from callstep.aws.clients import default_region
from callstep.core import schedule_changes
from callstep.core.committer import Committer
from callstep.definition.compiler import CheckedText, check_definition
from callstep.definition.options import without_none
from callstep.definition.plan import Plan
from callstep.engine.records import ExecutionStatus
from callstep.errors import Conflict, InvalidInput, NotFound
from callstep.phrases import did_you_mean, listed, quoted
from callstep.store import keys
from callstep.store.pipelines import DRAFT, PipelineRecord, VersionRecord, digest

_MOST_TAGS = 50
_MOST_ALIASES = 10
_STORE_IT = "Store it first, with upsert() or `callstep submit`."
_ALIAS = re.compile(r"(?![0-9]+$)[A-Za-z0-9._-]{1,128}")


class PipelineExists(Conflict):
    def __init__(self, name: str) -> None:
        # The SageMaker SDK's upsert() looks for these words.
        super().__init__(
            f"Pipeline '{name}' already exists. "
            "Pipeline names must be unique within an AWS account and region."
        )


@attrs.frozen(kw_only=True)
class PipelineDetails:
    """What can be said of a pipeline besides its definition. None leaves a field as it is."""

    display_name: str | None = None  # for people
    description: str | None = None  # for people
    role_arn: str | None = None  # kept for SageMaker's API, and not used
    max_parallel: int | None = None  # the default cap of its executions
    tags: Mapping[str, str] = attrs.Factory(dict)  # to add or replace
    aliases: Sequence[str] = ()  # for the version that results


@attrs.frozen
class Pipelines:
    """The operations on pipelines."""

    committer: Committer

    def get(self, name: str) -> PipelineRecord:
        if pipeline := self.committer.store.pipelines.get(name):
            return pipeline
        names = self.committer.store.pipelines.names()
        hint = did_you_mean(name, names) or f" {_STORE_IT}"
        raise NotFound(f"Pipeline '{name}' does not exist.{hint}")

    def version(self, pipeline: PipelineRecord, which: int | str | None = None) -> VersionRecord:
        """Find a version by number or alias; by default, the latest."""
        if pipeline.version == DRAFT:
            raise NotFound(f"Pipeline '{pipeline.name}' has only been run from a file. {_STORE_IT}")
        number = (
            pipeline.aliases.get(which) if isinstance(which, str) else which or pipeline.version
        )
        if number and (found := self.committer.store.pipelines.version(pipeline.name, number)):
            return found
        raise NotFound(
            f"Pipeline '{pipeline.name}' has no version {quoted(which)}. Its latest is "
            f"{pipeline.version}, and its aliases are: {listed(pipeline.aliases)}."
        )

    def create(
        self, name: str, definition: str, details: PipelineDetails, request_token: str | None = None
    ) -> PipelineRecord:
        plan = self._check(name, definition)
        while True:
            existing = self.committer.store.pipelines.get(name)
            if existing and existing.version != DRAFT:
                if not request_token or existing.request_token != request_token:
                    raise PipelineExists(name)
                if self.version(existing, 1).definition != digest(definition):
                    raise Conflict(f"This request token created '{name}' with another definition.")
                return existing
            if saved := self._save(
                existing, self._blank(name, request_token), definition, plan, details
            ):
                return saved

    def update(self, name: str, definition: str | None, details: PipelineDetails) -> PipelineRecord:
        """Change a pipeline. A definition makes a new version; running executions keep theirs."""
        self.version(self.get(name))
        plan = None if definition is None else self._check(name, definition)
        if definition is None and details.aliases:
            raise InvalidInput("Aliases go to a new version, so they need a definition.")
        while True:
            before = self.get(name)
            _refuse_taken(before, details.aliases)
            if saved := self._save(before, before, definition, plan, details):
                return saved

    def upsert(self, name: str, definition: str, details: PipelineDetails) -> PipelineRecord:
        """Create or update. Unlike `update`, it moves an alias that an earlier version has."""
        plan = self._check(name, definition)
        while True:
            before = self.committer.store.pipelines.get(name)
            if saved := self._save(before, before or self._blank(name), definition, plan, details):
                return saved

    def draft(self, name: str, definition: str) -> VersionRecord:
        """Keep a definition for executions to use, without changing what `start` runs.

        Return the latest version if it has this definition, or else one numbered DRAFT.
        """
        plan = self._check(name, definition)
        pipelines, now = self.committer.store.pipelines, self.committer.clock()
        while True:
            before = pipelines.get(name)
            if latest := self.latest_with(before, definition):
                return latest
            after = before or self._blank(name)
            if after.version == DRAFT:  # No version says how many may run at once.
                after = attrs.evolve(after, max_active=plan.max_active)
            if pipelines.save(before, after, definition=definition):
                return VersionRecord(number=DRAFT, definition=digest(definition), created_at=now)

    def latest_with(self, pipeline: PipelineRecord | None, definition: str) -> VersionRecord | None:
        """Return the pipeline's latest version if it has this definition."""
        latest = pipeline and self.committer.store.pipelines.version(
            pipeline.name, pipeline.version
        )
        return latest if latest and latest.definition == digest(definition) else None

    def tag(
        self, name: str, add: Mapping[str, str] | None = None, remove: Sequence[str] = ()
    ) -> PipelineRecord:
        def change(pipeline: PipelineRecord) -> tuple[PipelineRecord, None]:
            kept = {key: value for key, value in pipeline.tags.items() if key not in remove}
            return attrs.evolve(pipeline, tags={**kept, **(add or {})}), None

        return self.amend(name, change)

    def update_version(
        self,
        name: str,
        number: int,
        *,
        display_name: str | None = None,
        description: str | None = None,
        add: Sequence[str] = (),
        remove: Sequence[str] = (),
    ) -> PipelineRecord:
        """Describe a version, and add or remove its aliases."""
        if both := sorted(set(add) & set(remove)):
            raise InvalidInput(f"An alias cannot be both added and removed: {listed(both)}.")

        def change(pipeline: PipelineRecord) -> tuple[PipelineRecord, VersionRecord]:
            version = self.version(pipeline, number)
            _refuse_taken(pipeline, add, number)
            kept = {
                alias: owner
                for alias, owner in pipeline.aliases.items()
                if owner != number or alias not in remove
            }
            said = without_none(display_name=display_name, description=description)
            aliases = kept | dict.fromkeys(add, number)
            return attrs.evolve(pipeline, aliases=aliases), attrs.evolve(version, **said)

        return self.amend(name, change)

    def amend(
        self,
        name: str,
        change: Callable[[PipelineRecord], tuple[PipelineRecord, VersionRecord | None]],
    ) -> PipelineRecord:
        """Change tags, aliases or a version's description. `change` may be called again."""
        while True:
            before = self.get(name)
            after, version = change(before)
            _check_labels(after)
            if self.committer.store.pipelines.save(before, after, version):
                return after

    def delete(self, name: str, request_token: str | None = None) -> str:
        """Delete a pipeline with its executions and cache, and give its ARN."""
        store = self.committer.store
        if request_token and store.pipelines.was_deleted_by(name, request_token):
            return self._blank(name).arn
        while True:
            pipeline = self.get(name)
            going = (status for status in ExecutionStatus if not status.ended)
            if running := sum(store.executions.count(name, status) for status in going):
                raise Conflict(
                    f"Pipeline '{name}' has executions running ({running}). Stop them first."
                )
            while page := store.backend.ranked(keys.started(name), limit=200):
                for id, _ in page:
                    store.slices.delete(id)
            if store.pipelines.delete(pipeline, request_token, self.committer.clock()):
                return pipeline.arn

    def clear_cache(self, name: str | None = None, step: str | None = None) -> int:
        names = [self.get(name).name] if name else self.committer.store.pipelines.names()
        return sum(self.committer.store.cache.clear(each, step) for each in names)

    def _check(self, name: str, definition: str) -> Plan:
        aws = self.committer.settings.strict_aws
        if isinstance(definition, CheckedText) and definition.name == name and not aws:
            plan = definition.plan
        else:
            plan = check_definition(name, definition, aws)
        schedule_changes.checked(name, plan, plan.schedules)
        self.committer.store.pipelines.remember_plan(definition, plan)
        for warning in plan.warnings:
            logs.event("definition.warning", str(warning), logging.WARNING, pipeline=name)
        return plan

    def _blank(self, name: str, request_token: str | None = None) -> PipelineRecord:
        now, account = self.committer.clock(), self.committer.settings.account_id
        return PipelineRecord(
            name=name,
            arn=f"arn:aws:sagemaker:{default_region()}:{account}:pipeline/{name}",
            created_at=now,
            modified_at=now,
            version=DRAFT,
            request_token=request_token,
        )

    def _save(
        self,
        before: PipelineRecord | None,
        base: PipelineRecord,
        definition: str | None,
        plan: Plan | None,
        details: PipelineDetails,
    ) -> PipelineRecord | None:
        now, number = self.committer.clock(), base.version + (definition is not None)
        check_parallelism(details.max_parallel)
        fields: dict[str, Any] = {k: v for k, v in attrs.asdict(details).items() if v is not None}
        fields["tags"] = base.tags | fields["tags"]
        fields["aliases"] = base.aliases | dict.fromkeys(details.aliases, number)
        after = attrs.evolve(base, modified_at=now, version=number, **fields)
        _check_labels(after)
        store, version, schedules = self.committer.store, None, None
        if definition is not None and plan:
            version = VersionRecord(number=number, definition=digest(definition), created_at=now)
            after = attrs.evolve(after, max_active=plan.max_active)
            schedules = schedule_changes.keep_in_step(store.schedules, after.name, plan, now)
        return (
            after if store.pipelines.save(before, after, version, definition, schedules) else None
        )


def _refuse_taken(pipeline: PipelineRecord, aliases: Sequence[str], taker: int = 0) -> None:
    for alias in aliases:
        if (owner := pipeline.aliases.get(alias, taker)) != taker:
            raise Conflict(f"Version {owner} has the alias '{alias}'. Remove it there first.")


def _check_labels(pipeline: PipelineRecord) -> None:
    if len(pipeline.tags) > _MOST_TAGS:
        raise InvalidInput(
            f"The pipeline would have {len(pipeline.tags)} tags, over the limit of {_MOST_TAGS}."
        )
    for alias in pipeline.aliases:
        if not _ALIAS.fullmatch(alias):
            raise InvalidInput(
                f"The alias {quoted(alias)} must be up to 128 letters, digits, '.', '-' and '_', "
                "and not digits alone."
            )
    for number, count in Counter(pipeline.aliases.values()).items():
        if count > _MOST_ALIASES:
            raise InvalidInput(
                f"Version {number} would have {count} aliases, over the limit of {_MOST_ALIASES}."
            )


def check_parallelism(cap: object) -> None:
    if cap is not None and (type(cap) is not int or cap < 1):
        raise InvalidInput(f"MaxParallelExecutionSteps is {quoted(cap)}; it must be 1 or more.")
