"""Gives a step's expressions their values. What comes from a reply is data, never an expression."""

from typing import Any

import attrs

from callstep import jsontext
from callstep.definition import terms
from callstep.definition.expressions import comparison_problem
from callstep.definition.job_properties import file_uri
from callstep.definition.paths import Path, follow, parse_json_path
from callstep.definition.plan import PlannedStep, instance_name
from callstep.definition.references import SELECTED_INDEX, SELECTED_ITEM
from callstep.definition.terms import Term
from callstep.definition.types import ValueType, is_artifact
from callstep.engine import last_outputs
from callstep.engine.attempts import largest_message
from callstep.engine.casts import BadValue, cast, to_text
from callstep.engine.comparisons import compare, null_test
from callstep.engine.records import StepRecord, StepStatus
from callstep.engine.transaction import (
    Transaction,
    parameter_key,
)
from callstep.errors import InvalidInput
from callstep.messages import too_large
from callstep.phrases import quoted
from callstep.times import to_iso

_LONGEST_LIST = 16 * 1024 * 1024  # in bytes, for a list that is not sent


class DidNotRun(Exception):
    """The step that a value comes from was skipped."""


class NotGiven(InvalidInput):
    """A clean-up step reads an output that does not exist. As an input, that is null."""


@attrs.define
class NeedsObject(Exception):
    """Resolving can go on once the value at `path` in this JSON file is in `record.fetched`."""

    uri: str  # of the object
    path: str  # into it


def fetched_key(uri: str, path: str) -> str:
    return jsontext.dumps([uri, path])


def read_output(record: StepRecord, output: terms.Output) -> Any:
    """Give the value that `output` names in a step's record."""
    if isinstance(output, terms.EndingProperty):
        reason = record.reason if record.status is StepStatus.FAILED else None
        return record.status.value if output.name == "Status" else reason or ""
    if record.status is StepStatus.SKIPPED:
        raise DidNotRun
    subject = f"output '{output.name}' of step '{record.name}'"
    if output.name not in (outputs := record.outputs or {}):
        raise InvalidInput(f"It reads {subject}, which that step did not give.")
    value = outputs[output.name]
    return follow(value, output.path, subject) if output.path else value


def _has(record: StepRecord, output: terms.Output) -> bool:
    return isinstance(output, terms.EndingProperty) or output.name in (record.outputs or {})


def _read_into_item(item: Any, path: Path, index: int) -> Any:
    # SageMaker's items are scalars, so there an object travels as its JSON text.
    if path and isinstance(item, str) and item.lstrip().startswith(("{", "[")):
        try:
            item = cast(item, ValueType.Json, as_text=True)
        except BadValue as problem:
            raise InvalidInput(f"It reads into item {index}, which {problem}") from None
    return follow(item, path, f"item {index}")


@attrs.define
class Resolver:
    """Resolves the terms of one step. It raises InvalidInput with the reason why the step fails."""

    tx: Transaction  # the commit that starts the step
    record: StepRecord  # the step
    planned: PlannedStep  # its plan
    index: int | None  # its item, if it is a ForEach child
    comparisons: list[str] = attrs.Factory(list)  # each one made, for the history

    def resolve(self, term: Term) -> Any:
        match term:
            case terms.Constant():
                return term.value
            case terms.MapOf():
                return {key: self._member(item) for key, item in term.items.items()}
            case terms.Output():
                return self._output(term)
            case terms.ListOf():
                return [self._member(item) for item in term.items]
            case terms.ParameterValue():
                value = self.tx.value(parameter_key(term.name))
                return follow(value, term.path, f"parameter '{term.name}'")
            case terms.ExecutionValue():
                return self._variable(term.name)
            case terms.Item():
                return self._item(term)
            case terms.Iteration():
                return self._iteration(term)
            case terms.Joined():
                return self.text(term.on).join(map(self._joined_part, term.values))
            case terms.FromS3():
                return self._from_s3(term)
            case terms.FirstThatRan():
                return self._first_that_ran(term)
            case terms.EarlierOutput():
                return self._last_output(term)
            case terms.Compare():
                return self._compare(term)
            case terms.IsNull():
                value = self._member(term.value)
                self.comparisons.append(null_test(term, value))
                return value is None
            case terms.Not():
                return not self.resolve(term.test)
            case terms.AnyOf():
                return any(map(self.resolve, term.tests))
            case terms.AllOf():
                return all(map(self.resolve, term.tests))

    def text(self, term: Term) -> str:
        value = self.resolve(term)
        if not isinstance(value, str):
            raise InvalidInput(f"It got {quoted(value)} where a string belongs.")
        return value

    def _member(self, term: Term) -> Any:
        try:
            return self.resolve(term)
        except NotGiven:
            return None

    def _read(self, record: StepRecord, output: terms.Output, owner: str | None = None) -> Any:
        """Read an output. `owner` is the ForEach of a child that is read from outside."""
        if not _has(record, output) and (owner or output.step) in self.planned.reads_any_ending:
            raise NotGiven(f"It reads output '{output.name}', which '{record.name}' did not give.")
        return read_output(record, output)

    def _joined_part(self, term: Term) -> str:
        value = self.resolve(term)
        if value is None and isinstance(term, terms.Output) and not term.path:
            raise InvalidInput(f"It joins output '{term.name}' of '{term.step}', which is null.")
        return to_text(value)

    def _source(self, step: str) -> StepRecord:
        return self.tx.step(
            instance_name(step, self.index if self.tx.plan.steps[step].loop else None)
        )

    def _variable(self, name: str) -> str:
        execution = self.tx.execution
        started_at = execution.source_started_at or execution.created_at
        scheduled = execution.scheduled_time or to_iso(started_at)
        return {
            "ScheduledDateTime": scheduled,
            "ScheduledDate": scheduled.partition("T")[0],
            "StartDateTime": to_iso(execution.created_at),
            # Fixed at the step's start, so that resolving again after an S3 read gives the same.
            "CurrentDateTime": to_iso(self.record.started_at or self.tx.now),
            "PipelineName": execution.pipeline,
            "PipelineArn": execution.pipeline_arn,
            "PipelineExecutionId": execution.id,
            "PipelineExecutionArn": execution.arn,
            "FailedStep": execution.failed_step or "",
            "FailureReason": execution.reason or "",
        }[name]

    def _item(self, term: terms.Item) -> Any:
        assert self.planned.loop is not None
        assert self.index is not None
        return _read_into_item(self.tx.item(self.planned.loop, self.index), term.path, self.index)

    def _output(self, term: terms.Output) -> Any:
        record, is_loop = self._source(term.step), bool(self.tx.plan.steps[term.step].body)
        if is_loop and term.name == "Status" and self.planned.on_failure:
            return record.status.value  # A ForEach that never started has no summary.
        if term.name not in (SELECTED_INDEX, SELECTED_ITEM) or not is_loop:
            return self._read(record, term)
        index = self._selected(record)
        if term.name == SELECTED_INDEX:
            return index
        return _read_into_item(self._read(record, attrs.evolve(term, path=())), term.path, index)

    def _selected(self, loop: StepRecord) -> int:
        if loop.outputs and SELECTED_INDEX not in loop.outputs:
            error = NotGiven if loop.name in self.planned.reads_any_ending else InvalidInput
            raise error(f"It reads what ForEach '{loop.name}' selected, and that is nothing.")
        return int(self._read(loop, terms.Output(loop.name, SELECTED_INDEX)))

    def _iteration(self, term: terms.Iteration) -> Any:
        loop = self._source(term.loop)
        count = self._read(loop, terms.Output(term.loop, "InputItemCount"))
        lenient = term.loop in self.planned.reads_any_ending
        if term.which == "*":
            return self._gather(term, loop, count, lenient)
        index = self._selected(loop) if term.which == "Selected" else term.which
        if index >= count:
            error = NotGiven if lenient else InvalidInput
            raise error(f"It reads item {index} of ForEach '{term.loop}', which had {count}.")
        child = self.tx.step(instance_name(term.output.step, index))
        return self._read(child, term.output, term.loop)

    def _gather(self, term: terms.Iteration, loop: StepRecord, count: int, lenient: bool) -> Any:
        """List an output of all items, and give up as soon as the list is too large."""
        values: list[Any] = []
        size, limit = (
            0,
            largest_message(self.planned) if self.planned.kind.calls_out else _LONGEST_LIST,
        )
        names = [instance_name(term.output.step, index) for index in range(count)]
        for index, child in enumerate(self.tx.peek(names)):
            counts = loop.loop is not None and loop.loop.keeps(child, index)
            lacking = not (counts and _has(child, term.output))
            gave_none = child.status is not StepStatus.SUCCEEDED and not _has(child, term.output)
            is_null = gave_none or (lenient and lacking)
            values.append(None if is_null else read_output(child, term.output))
            if (size := size + len(jsontext.dumps(values[-1])) + 1) > limit:
                what = f"The list of the first {index + 1:,} outputs of ForEach '{term.loop}'"
                raise InvalidInput(too_large(what, size, limit))
        return values

    def _from_s3(self, term: terms.FromS3) -> Any:
        source, path = self.resolve(term.uri), self.text(term.path)
        if not isinstance(uri := source["uri"] if is_artifact(source) else source, str):
            raise InvalidInput(f"It got {quoted(source)} where a URI or an artifact belongs.")
        uri = uri if term.file is None else file_uri(uri, term.file)
        fetched = self.record.fetched or {}
        if (key := fetched_key(uri, path)) not in fetched:
            parse_json_path(path)
            raise NeedsObject(uri, path)
        return fetched[key]

    def _first_that_ran(self, term: terms.FirstThatRan) -> Any:
        for choice in term.choices:
            try:
                return self.resolve(choice)
            except (DidNotRun, NotGiven):
                continue
        raise NotGiven("None of its choices ran.") if self.planned.reads_any_ending else DidNotRun

    def _last_output(self, term: terms.EarlierOutput) -> Any:
        if found := last_outputs.read(self.tx, self.record, term):
            return found[0]
        subject = f"last output '{term.name}' of step '{term.step}'"
        if term.default is None:
            raise InvalidInput(
                f"It reads the {subject}, and there is none yet. Give LastOutput a default."
            )
        try:
            default = self.resolve(term.default)
            return None if default is None else cast(default, term.type)
        except BadValue as problem:
            raise InvalidInput(f"The default for the {subject} {problem}.") from None

    def _compare(self, term: terms.Compare) -> bool:
        left, right = self.resolve(term.left), self.resolve(term.right)
        types = ValueType.of_value(left), ValueType.of_value(right)
        if problem := comparison_problem(term.operator, *types):
            raise InvalidInput(f"It {problem}: {quoted(left)} {term.operator} {quoted(right)}.")
        holds, words = compare(term, left, right)
        self.comparisons.append(words)
        return holds
