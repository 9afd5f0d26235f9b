"""Expressions after checking: the trees that the engine resolves."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import attrs

from callstep.definition.paths import Path
from callstep.definition.types import ValueType


@attrs.frozen
class Constant:
    value: Any  # JSON with no expression in it


@attrs.frozen
class ListOf:
    items: tuple[Term, ...]  # at least one is no constant


@attrs.frozen
class MapOf:
    items: dict[str, Term]  # at least one is no constant


@attrs.frozen
class ParameterValue:
    name: str  # of the parameter
    path: Path = ()  # into its value


@attrs.frozen
class ExecutionValue:
    name: str  # of the execution variable


@attrs.frozen
class Output:
    """A step's output. A condition's Outcome and a ForEach's counts are outputs too."""

    step: str  # as it is named in the definition
    name: str  # of the output
    path: Path = ()  # into the value
    type: ValueType | None = None  # of what the path leads to, where SageMaker's model tells


@attrs.frozen
class EndingProperty(Output):
    """A step's Status or FailureReason, which it has however it ended."""


@attrs.frozen
class Item:
    path: Path  # into the ForEach's current item


@attrs.frozen
class Iteration:
    """A body step's output, read from outside the ForEach."""

    loop: str  # the ForEach
    which: int | Literal["*", "Selected"]  # one item's index, all items or the best
    output: Output  # of a body step


@attrs.frozen
class Joined:
    on: Term  # the separator
    values: tuple[Term, ...]  # the parts


@attrs.frozen
class FromS3:
    uri: Term  # of a JSON object
    path: Term  # into it
    file: str | None = None  # for a property file: its path below `uri`, which is then a folder


@attrs.frozen
class FirstThatRan:
    choices: tuple[Term, ...]  # of a OneOf


@attrs.frozen
class EarlierOutput:
    """A LastOutput: what a step gave in another execution."""

    step: str  # a top-level step that declares outputs
    name: str  # of the output
    type: ValueType  # as it is declared now
    default: Term | None  # None if there is none


@attrs.frozen
class Compare:
    operator: str  # such as "GreaterThan"
    left: Term  # what is compared
    right: Term  # what it is compared with


@attrs.frozen
class IsNull:
    value: Term  # must be null


@attrs.frozen
class Not:
    test: Term  # must not hold


@attrs.frozen
class AnyOf:
    tests: tuple[Term, ...]  # one must hold


@attrs.frozen
class AllOf:
    tests: tuple[Term, ...]  # all must hold


Reference: TypeAlias = ParameterValue | ExecutionValue | Output | Item | Iteration
Test: TypeAlias = Compare | IsNull | Not | AnyOf | AllOf
Term: TypeAlias = (
    Constant | ListOf | MapOf | Reference | Joined | FromS3 | FirstThatRan | EarlierOutput | Test
)
