"""Keeps each step's last success for the pipeline's later executions, and reads it for them."""

from typing import Any

import attrs

from callstep import jsontext
from callstep.definition.plan import PlannedStep
from callstep.definition.terms import EarlierOutput
from callstep.engine.casts import BadValue, cast
from callstep.engine.records import LastSuccess, StepRecord
from callstep.engine.transaction import Transaction
from callstep.errors import InvalidInput

_LARGEST_UNREAD = 4096  # bytes of an output that is kept though no LastOutput reads it yet
_BEGIN_AGAIN = "Rerun that step, or rename the output to begin again from the default."


def remember(tx: Transaction, record: StepRecord, step: PlannedStep) -> None:
    """Keep the outputs of a step that has just succeeded, by a reply or from the cache."""
    if not step.keeps_last_success:
        return
    if step.last_outputs:  # This execution's own readers must still find the one before.
        before = _other_success(tx, step.name)
        tx.keep(_before_key(step.name), attrs.asdict(before, recurse=False) if before else {})
    outputs = record.outputs or {}
    kept = {
        name: value
        for name, value in outputs.items()
        if name in step.last_outputs or len(jsontext.dumps(value)) <= _LARGEST_UNREAD
    }
    left_out = [name for name in outputs if name not in kept]
    tx.change.successes[step.name] = LastSuccess(tx.execution.id, kept, left_out)


def read(tx: Transaction, reader: StepRecord, term: EarlierOutput) -> list[Any]:
    """Give a list of the one value, or an empty list if the default applies.

    The first answer holds for the reader's retries, and for all children of one body step.
    """
    key = "last-output:" + ascii([tx.plan.locate(reader.name)[0].name, term.step, term.name])
    if (fixed := tx.value(key, required=False)) is not None:
        return list(fixed)
    subject = f"output '{term.name}' of step '{term.step}'"
    success = _other_success(tx, term.step)
    found = _value_in(tx, success, term, subject) if success else []
    if success and found:
        tx.note(reader, "last-output", f"It got {subject} from execution {success.execution}.")
    elif term.default:
        tx.note(reader, "last-output", f"There is no earlier {subject}, so it got the default.")
    else:
        return []
    tx.keep(key, found)
    tx.bytes_used += len(jsontext.dumps(found))
    return found


def _value_in(
    tx: Transaction, success: LastSuccess, term: EarlierOutput, subject: str
) -> list[Any]:
    outputs, where = success.outputs, f"It reads {subject} in execution {success.execution}"
    if term.name in success.left_out:
        outputs = tx.state.outputs_in(success.execution, term.step)
        if term.name not in outputs:
            raise InvalidInput(
                f"{where}, which no longer has it. It was too large to be kept before a "
                f"LastOutput read it. {_BEGIN_AGAIN}"
            )
    if (value := outputs.get(term.name)) is None:
        is_nullable = term.name in tx.plan.steps[term.step].nullable_outputs
        return [None] if is_nullable and term.name in outputs else []
    try:
        return [cast(value, term.type)]
    except BadValue as problem:
        raise InvalidInput(f"{where}, which now {problem}. {_BEGIN_AGAIN}") from None


def _other_success(tx: Transaction, step: str) -> LastSuccess | None:
    success = tx.state.last_success(step)
    if success is None or success.execution != tx.execution.id:
        return success
    before = tx.value(_before_key(step))
    return LastSuccess(**before) if before else None


def _before_key(step: str) -> str:
    return f"success-before:{step}"
