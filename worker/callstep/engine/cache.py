"""Reuses an earlier success of the same step with the same arguments, files and code."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

from callstep.definition.paths import artifact_uris, input_files
from callstep.definition.plan import CachePolicy, PlannedStep
from callstep.definition.types import ValueType
from callstep.engine.casts import BadValue, cast
from callstep.engine.records import CacheEntry, StepRecord
from callstep.engine.tasks import DigestOutputs
from callstep.engine.transaction import Transaction
from callstep.phrases import listed
from callstep.times import spoken

_CODE = "the handler's code"


def files_to_check(record: StepRecord, step: PlannedStep) -> list[str]:
    """List the input files whose content is part of the step's cache key."""
    if step.cache is None:
        return []
    return input_files(
        dict(record.arguments or {}), step.cache.file_inputs, step.cache.default_files
    )


def output_artifacts(outputs: Mapping[str, Any], declared: Mapping[str, str]) -> list[str]:
    """List the URIs in the declared outputs. A handler and the worker get the same list."""
    uris = set[str]()
    for name, value in outputs.items():
        if declared.get(name) == ValueType.Json:
            uris.update(artifact_uris(value))
        elif declared.get(name) == ValueType.Artifact:
            with suppress(BadValue):  # It is null, or it fails the step.
                uris.add(cast(value, ValueType.Artifact)["uri"])
    return sorted(uris)


def output_files(outputs: Mapping[str, Any], step: PlannedStep) -> list[str]:
    """List what a hit hands on: a step's artifacts, or the places that its job wrote to."""
    if job := step.kind.job:
        return sorted(set(job.written(outputs)))
    return output_artifacts(outputs, step.outputs)


def look_up(tx: Transaction, record: StepRecord, step: PlannedStep) -> CacheEntry | None:
    """Give the entry to reuse. On a miss, the history says why."""
    if step.cache is None:
        return None
    if not tx.execution.use_cache:
        tx.note(record, "cache-miss", "This execution was started without the cache.")
        return None
    fingerprint = _fingerprint(record, step, step.cache, step.cache.code)
    entry, latest = tx.state.cached([_key(step, fingerprint), _latest_key(step)])
    expiry = step.cache.expire_after
    if latest and step.cache.code and latest.outdated_code == step.cache.code:
        why = "Its handler last ran other code than the pipeline was stored with. Store it again."
    elif entry and _has_other_code(tx, record, step, latest):
        why = "Its handler has other code than the pipeline was stored with. Store it again."
    elif entry and (expiry is None or tx.now - entry.saved_at < expiry):
        return entry
    elif entry:
        why = f"The earlier success is {spoken(tx.now - entry.saved_at)} old, and has expired."
    elif latest and latest.fingerprint != fingerprint:
        parts = fingerprint | latest.fingerprint
        changed = [part for part in parts if fingerprint.get(part) != latest.fingerprint.get(part)]
        why = f"Changed since the last success: {listed(changed)}."
    else:
        why = "No earlier success is in the cache."
    tx.note(record, "cache-miss", why)
    return None


def remember(
    tx: Transaction, record: StepRecord, step: PlannedStep, ran_with: Mapping[str, Any]
) -> None:
    """Store a success under the code that really ran, unless it is unsure what that code read."""
    if (policy := step.cache) is None or (files_to_check(record, step) and not record.input_files):
        return None
    identity = (record.input_files or {}).get("identity")
    if identity and ran_with.get("files", identity) != identity:
        why = "Its input files changed while it ran, or the handler sees others than the worker."
        return tx.note(record, "not-cached", why)
    code = policy.code and ran_with.get("code")
    if policy.code and not code:
        return tx.note(record, "not-cached", "Its reply does not say which code ran.")
    digest = None if step.kind.job else ran_with.get("artifacts")
    if digest or not (uris := output_files(record.outputs or {}, step)):
        return add(tx, record, step, code, digest and str(digest))
    return tx.send(
        DigestOutputs(
            id=tx.new_token(),
            execution=tx.execution.id,
            step=record.name,
            uris=uris,
            attempt=record.attempt_count,
            code=code,
        )
    )


def add(
    tx: Transaction, record: StepRecord, step: PlannedStep, code: str | None, artifacts: str | None
) -> None:
    """Write a success into the cache, with the digests of its code and of its artifacts."""
    policy = step.cache
    assert policy is not None
    fingerprint = _fingerprint(record, step, policy, code)
    expires_at = None if policy.expire_after is None else tx.now + policy.expire_after
    entry = CacheEntry(tx.now, tx.execution.arn, dict(record.outputs or {}), {}, expires_at)
    tx.change.cache[_key(step, fingerprint)] = attrs.evolve(entry, artifacts=artifacts)
    tx.change.cache[_latest_key(step)] = attrs.evolve(
        entry,
        outputs={},
        fingerprint=fingerprint,
        outdated_code=None if code == policy.code else policy.code,
    )


def handler_key(queue: str | None, handler: str | None, pipeline: str | None) -> str:
    """Name a handler in the store. With no queue's name or no pipeline, it serves any."""
    return f"{queue or ''}/{handler}/{(pipeline or '').casefold()}"


def _has_other_code(
    tx: Transaction, record: StepRecord, step: PlannedStep, latest: CacheEntry | None
) -> bool:
    """Say whether the handler was loaded with other code, and has not run the step's since."""
    if not (code := step.cache and step.cache.code):
        return False
    queue, pipeline = (record.target or "").rstrip("/").rpartition("/")[2], tx.execution.pipeline
    keys = [handler_key(on, step.handler, of) for on in (queue, None) for of in (pipeline, None)]
    # The process that loaded it may be long gone, so a later success is better evidence.
    confirmed = latest.saved_at if latest and latest.fingerprint.get(_CODE) == _digest(code) else 0
    loaded_at, loaded = max(tx.state.loaded_code(keys), default=(0, code))
    return loaded != code and not loaded_at < confirmed <= tx.now


def step_of_key(key: str) -> str | None:
    """Name the step whose outputs an entry holds; None if it only serves to explain a miss."""
    step, _, rest = key.partition(":")
    return None if rest == "latest" else step


def _fingerprint(
    record: StepRecord, step: PlannedStep, policy: CachePolicy, code: str | None
) -> dict[str, str]:
    arguments, job = record.arguments or {}, step.kind.job
    counted = job.counted_arguments(arguments) if job else arguments
    parts = {
        "the queue or function": [record.target, step.task_queue],
        "the handler": step.handler,
        "the declared outputs": step.declared_outputs,
        "the cache version": policy.version,
        **({"the secrets": step.secrets} if step.secrets else {}),
        **({_CODE: code} if code else {}),
        **({"the input files": record.input_files["content"]} if record.input_files else {}),
        **{f"argument '{name}'": value for name, value in counted.items()},
    }
    return {part: _digest(value) for part, value in parts.items()}


# A ForEach child goes by its body step's name, so a reordered list still hits.
def _key(step: PlannedStep, fingerprint: dict[str, str]) -> str:
    return f"{step.name}:{_digest(fingerprint)}"


def _latest_key(step: PlannedStep) -> str:
    return f"{step.name}:latest"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
