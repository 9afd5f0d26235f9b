"""Parses `Get` expressions. Each error completes the sentence "Step 'x' …"."""

import re
from collections.abc import Collection
from typing import Literal

import attrs

from callstep.definition.job_properties import job_property
from callstep.definition.paths import Path, parse_path
from callstep.definition.plan import PlannedParameter, PlannedStep
from callstep.definition.terms import (
    EndingProperty,
    ExecutionValue,
    Item,
    Iteration,
    Output,
    ParameterValue,
    Reference,
)
from callstep.definition.types import ValueType
from callstep.definition.values import EXECUTION_VARIABLES
from callstep.errors import InvalidInput
from callstep.phrases import did_you_mean, listed, quoted

LOOP_SUMMARY = {
    "Status": ValueType.String,
    "InputItemCount": ValueType.Integer,
    "TotalStepCount": ValueType.Integer,
    "SucceededStepCount": ValueType.Integer,
    "FailedStepCount": ValueType.Integer,
    "StoppedStepCount": ValueType.Integer,
}
ENDING_PROPERTIES = ("Status", "FailureReason")  # of every step
# Among a ForEach's outputs, if its selector chose an item.
SELECTED_INDEX, SELECTED_ITEM = "Selected", "SelectedItem"

MAX_OUTPUT_NAME = 256
# Suggesting a name compares it with every known one, which is slow in a huge definition.
_MOST_COMPARED = 20_000

_NAMESPACES = ("Parameters", "Execution", "Steps", "ForEach", "IterationOutput")
_OUTPUTS = "OutputParameters['"
_ITERATION = re.compile(r"IterationOutputs\[([0-9]{1,9}|\*)\]\.(.*)", re.DOTALL)
_SELECTED_ITEM = re.compile(r"Item([.\[].*)?", re.DOTALL)


class AlreadyReported(Exception):
    """The reference is to a step or parameter that has a fault of its own."""


def unknown_output(name: str, step: str, declared: Collection[str]) -> str:
    return (
        f"reads output '{name}' of step '{step}', which declares: {listed(declared)}."
        + did_you_mean(name, declared)
    )


@attrs.define
class Names:
    """All that a definition declares. A name maps to None where its declaration is faulty."""

    parameters: dict[str, PlannedParameter | None]  # by name
    steps: dict[str, PlannedStep | None]  # by name, body steps too
    stored: bool  # whether the definition was accepted before, and must keep its meaning
    _compared: int = 0  # names looked at for suggestions so far

    def parse(self, text: str, loop: str | None) -> Reference:
        """Read a Get that stands in the body or selector of `loop`, or else outside any."""
        namespace, _, rest = text.partition(".")
        if namespace == "Parameters":
            return self._parameter(rest)
        if namespace == "Execution":
            if rest not in EXECUTION_VARIABLES:
                raise InvalidInput(
                    f"reads the execution variable '{rest}', which is none of "
                    f"{listed(EXECUTION_VARIABLES)}.{did_you_mean(rest, EXECUTION_VARIABLES)}"
                )
            return ExecutionValue(rest)
        if namespace == "Steps":
            name, _, member = rest.partition(".")
            step = self.visible(name, loop, "reads")
            return self._of_loop(step, member) if step.body else self._output(step, member)
        if namespace == "IterationOutput" or text.startswith("ForEach.CurrentItem"):
            if loop is None:
                raise InvalidInput(f"reads {quoted(text)}, which exists only inside a ForEach.")
            if namespace == "ForEach":
                return Item(_path(rest.removeprefix("CurrentItem")))
            return self._of_body(self._step(loop, "reads"), rest)
        raise InvalidInput(
            f"reads {quoted(text)}, but a Get starts with one of Parameters., Execution., Steps., "
            f"ForEach.CurrentItem and IterationOutput.{did_you_mean(namespace, _NAMESPACES)}"
        )

    def visible(self, name: str, loop: str | None, verb: str) -> PlannedStep:
        step = self._step(name, verb)
        if step.loop not in (None, loop):
            raise InvalidInput(
                f"{verb} step '{name}', which runs once for each item of ForEach '{step.loop}'. "
                f"Use that step instead, as in Steps.{step.loop}.IterationOutputs[*].{name}."
            )
        return step

    def of_last_output(self, name: str, output: str) -> PlannedStep:
        """Find the step that a LastOutput names, and check that it can have that output."""
        step = self._step(name, "reads the last output of")
        if step.loop:
            raise InvalidInput(
                f"reads the last output of step '{name}', which runs once for each item of "
                f"ForEach '{step.loop}'. Have a step after the ForEach give the value."
            )
        if step.kind.job or not step.kind.calls_out:
            raise InvalidInput(
                f"reads the last output of {step.kind.type} step '{name}', which declares no "
                "outputs. Have a later step give the value."
            )
        if output not in step.outputs:
            raise InvalidInput(unknown_output(output, name, step.outputs))
        return step

    def type_of(self, reference: Reference) -> ValueType | None:
        """Give the type of what is read, or None where only the execution can tell."""
        match reference:
            case ParameterValue(name, path) if parameter := self.parameters[name]:
                return None if path else parameter.type
            case ExecutionValue():
                return ValueType.String
            case Output(type=ValueType() as known):
                return None if known is ValueType.Json else known
            case Output(step, name, path) if planned := self.steps[step]:
                declared = planned.outputs[name]
                return None if path or declared is ValueType.Json else declared
            case Iteration(_, which, output):
                return ValueType.Json if which == "*" else self.type_of(output)
        return None

    def _parameter(self, text: str) -> ParameterValue:
        name = text if text in self.parameters else re.split(r"[.\[]", text, maxsplit=1)[0]
        if name not in self.parameters:
            raise InvalidInput(
                f"reads parameter '{name}', but the pipeline declares: {listed(self.parameters)}."
                + (self._hint(name, self.parameters) or " Add it to the pipeline's parameters.")
            )
        path, declared = _path(text.removeprefix(name)), self.parameters[name]
        if path and declared and declared.type is not ValueType.Json:
            raise InvalidInput(
                f"follows a path into parameter '{name}', which is {declared.type}. "
                "Declare it as Json."
            )
        return ParameterValue(name, path)

    def _step(self, name: str, verb: str) -> PlannedStep:
        if name not in self.steps:
            if any(known.startswith(f"{name}.") for known in self.steps):
                raise AlreadyReported
            hint = self._hint(name, self.steps) or " Add it to the pipeline's steps."
            raise InvalidInput(f"{verb} step '{name}', which is not in the pipeline.{hint}")
        if (step := self.steps[name]) is None:
            raise AlreadyReported
        return step

    def _hint(self, name: str, known: Collection[str]) -> str:
        self._compared += len(known)
        return did_you_mean(name, known) if self._compared <= _MOST_COMPARED else ""

    def _of_loop(self, loop: PlannedStep, member: str) -> Reference:
        if found := _ITERATION.fullmatch(member):
            which: int | Literal["*"] = "*" if found[1] == "*" else int(found[1])
            return Iteration(loop.name, which, self._of_body(loop, found[2]))
        if not member.startswith("Selected."):
            return self._output(loop, member, "IterationOutputs[i].<step>.…", "Selected.…")
        if loop.selector is None:
            raise InvalidInput(
                f"reads what ForEach '{loop.name}' selected, but it has no Selector."
            )
        rest = member.removeprefix("Selected.")
        step, dot, _ = rest.partition(".")
        if not (dot and step in loop.body):
            if rest == "Index":
                return Output(loop.name, SELECTED_INDEX, type=ValueType.Integer)
            if found := _SELECTED_ITEM.fullmatch(rest):
                return Output(loop.name, SELECTED_ITEM, _path(found[1] or ""), ValueType.Json)
            rest = f"{loop.selector.field.step}.{rest}"
        return Iteration(loop.name, "Selected", self._of_body(loop, rest))

    def _of_body(self, loop: PlannedStep, text: str) -> Output:
        name, _, member = text.partition(".")
        if self._step(name, "reads").loop != loop.name:
            raise InvalidInput(
                f"reads step '{name}' of ForEach '{loop.name}', whose body is: {listed(loop.body)}."
            )
        return self._output(self._step(name, "reads"), member)

    def _output(self, step: PlannedStep, member: str, *other_members: str) -> Output:
        if member in ENDING_PROPERTIES and member not in step.kind.properties:
            return EndingProperty(step.name, member, type=ValueType.String)
        if job := step.kind.job:
            return job_property(step, job.properties, _path(f".{member}"))
        if not step.kind.calls_out and member in step.outputs:
            return Output(step.name, member)
        if not step.kind.calls_out or not member.startswith(_OUTPUTS):
            if any(known.startswith(f"{step.name}.") for known in self.steps):
                raise AlreadyReported
            offers = [f"{_OUTPUTS}…']"] if step.kind.calls_out else [*step.outputs, *other_members]
            offers += [name for name in ENDING_PROPERTIES if name not in offers]
            kind = "Fail step" if step.kind.halts else "step"
            raise InvalidInput(
                f"reads {quoted(member)} of {kind} '{step.name}', which offers: {listed(offers)}."
            )
        rest = member.removeprefix(_OUTPUTS)
        # Names are not escaped, so any "']" may be the end. The longest declared name wins.
        ends = [found.start() for found in re.finditer(r"'\]", rest[: 2 + MAX_OUTPUT_NAME])]
        name = next((rest[:end] for end in reversed(ends) if rest[:end] in step.outputs), None)
        if name is None:
            raise InvalidInput(unknown_output(rest.partition("']")[0], step.name, step.outputs))
        path = _path(rest[len(name) + 2 :])
        if path and not step.outputs[name].has_members:
            raise InvalidInput(
                f"follows a path into output '{name}' of step '{step.name}', which is "
                f"{step.outputs[name]}. Declare it as Json."
            )
        return Output(step.name, name, path)


def _path(text: str) -> Path:
    try:
        return parse_path(text)
    except InvalidInput as error:
        raise InvalidInput(f"has a Get that cannot be read: {error}") from None
