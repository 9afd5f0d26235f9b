"""Reads what a handler takes and gives from its annotations."""

import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from os import PathLike
from types import NoneType, UnionType
from typing import (
    Any,
    Union,
    get_args,
    get_origin,
)

import attrs

from callstep.artifacts.artifact import Artifact
from callstep.definition.paths import ANY_MEMBER, FilePattern, input_files
from callstep.definition.types import ValueType, allows_none
from callstep.errors import DefinitionError
from callstep.handlers.annotations import (
    Unresolved,
    bare,
    field_names,
    input_fields,
    is_class,
    is_model,
    output_fields,
    resolved,
    value_type,
)
from callstep.handlers.context import Context
from callstep.handlers.readers import Reader, reader
from callstep.phrases import did_you_mean, listed

_EMPTY = inspect.Parameter.empty


def _places(
    fields: Mapping[Any, Any], within: tuple[type, ...] = ()
) -> Iterator[tuple[FilePattern, Any]]:
    """Yield the way to each place in values with these annotations, and the type found there."""
    for key, annotation in fields.items():
        kind, inside = bare(annotation), within
        origin, arguments = get_origin(kind), get_args(kind)
        yield [key], kind
        members: Mapping[Any, Any] = {}
        if origin in (Union, UnionType):
            yield from (place for it in arguments for place in _places({key: it}, within))
        elif kind not in within and (record := input_fields(kind)) is not None:
            members, inside = record, (*within, kind)
        elif kind not in within and is_model(kind):  # A RootModel stands for its one value.
            yield from _places({key: kind.model_fields["root"].annotation}, (*within, kind))
        elif origin is tuple and ... not in arguments:
            members = dict(enumerate(arguments))
        elif is_class(origin, Iterable) and arguments:
            members = {ANY_MEMBER: arguments[-1 if is_class(origin, Mapping) else 0]}
        yield from (([key, *way], found) for way, found in _places(members, inside))


def _file_patterns(fields: Mapping[str, Any]) -> list[FilePattern]:
    """Find the ways from values with these annotations to each Artifact or path inside them."""
    return [
        way
        for way, kind in _places(fields)
        if kind in (Artifact, ValueType.Artifact) or is_class(get_origin(kind) or kind, PathLike)
    ]


def _default_files(function: Any, inputs: Mapping[str, Any]) -> list[FilePattern]:
    """List the files that defaults name, of inputs and of their records. See `input_files`."""
    owners: list[tuple[FilePattern, Any, Mapping[str, Any] | None]] = [([], function, inputs)]
    owners += [(way, kind, input_fields(kind)) for way, kind in _places(inputs)]
    return [
        [*way, name, uri]
        for way, owner, fields in owners
        if fields and not is_class(owner, dict)
        for name, parameter in inspect.signature(owner).parameters.items()
        if name in fields
        for uri in input_files(
            {name: _plain(parameter.default)}, _file_patterns({name: fields[name]})
        )
    ]


def _plain(value: Any) -> Any:
    """Write a default as JSON would hold it, as far as is needed to find its files."""
    if isinstance(value, Artifact | PathLike):
        return value.uri if isinstance(value, Artifact) else os.fspath(value)
    if names := field_names(type(value)):
        return {name: _plain(getattr(value, name, None)) for name in names}
    if isinstance(value, Mapping):
        return {key: _plain(member) for key, member in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple | Set) else value


@attrs.frozen(kw_only=True)
class Signature:
    inputs: dict[str, Reader]  # how each is converted
    annotations: dict[str, Any]  # of the inputs
    required: tuple[str, ...]  # the inputs with no default
    takes_any_input: bool  # whether it has **keywords
    context_parameter: str | None  # the one that gets the `Context`
    outputs: dict[str, ValueType]  # their types
    nullable_outputs: frozenset[str]  # those that may be None
    file_inputs: list[FilePattern]  # where the inputs are annotated Artifact or Path
    default_files: list[FilePattern]  # the files that they name when they are left out

    def mismatches(self, given: Collection[str]) -> list[str]:
        """List what is wrong with these input names. Each completes "Handler 'x' …"."""
        unknown = [
            f"has no input '{name}'; it takes: {listed(self.inputs)}."
            + did_you_mean(str(name), self.inputs.keys() - set(given))
            for name in given
            if name not in self.inputs
            and (not self.takes_any_input or name == self.context_parameter)
        ]
        return unknown + [
            f"needs the input '{name}', which the step does not give."
            for name in self.required
            if name not in given
        ]


def read_signature(
    name: str,
    function: Callable[..., Any],
    inputs: Mapping[str, Any] | None,
    optional: Collection[str],
    outputs: Mapping[str, Any] | None,
) -> Signature:
    """Read a function's signature. `inputs` and `outputs` replace what its annotations say."""
    signature, names = inspect.signature(function), _visible_names(function)
    found: dict[str, Any] = {}
    required, context_parameter, takes_any_input = [], None, False
    for key, parameter in signature.parameters.items():
        annotation = _annotation(parameter.annotation, names)
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_any_input = True
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            raise DefinitionError(
                f"Handler '{name}' takes '{key}' by position only, but inputs are passed by name."
            )
        elif bare(annotation) is Context or (key == "context" and annotation is Any):
            context_parameter = key
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            found[key] = annotation
            if parameter.default is _EMPTY:
                required.append(key)
    if inputs is not None:
        found, required, takes_any_input = dict(inputs), list(inputs), False
    if outputs is None:
        outputs = _returned(name, _annotation(signature.return_annotation, names))
    return Signature(
        inputs={key: reader(annotation) for key, annotation in found.items()},
        annotations=found,
        required=tuple(key for key in required if key not in optional),
        takes_any_input=takes_any_input,
        context_parameter=context_parameter,
        outputs={key: _output_type(name, key, kind) for key, kind in outputs.items()},
        nullable_outputs=frozenset(key for key, kind in outputs.items() if allows_none(kind)),
        file_inputs=_file_patterns(found),
        default_files=_default_files(function, found),
    )


def _annotation(annotation: Any, names: Mapping[str, Any]) -> Any:
    return Any if annotation is _EMPTY else resolved(annotation, names)


def _visible_names(function: Any) -> dict[str, Any]:
    """Collect the names that a quoted annotation can use: the module's and the closure's."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    if not inspect.isroutine(function):
        function = type(function).__call__
    names = dict(getattr(function, "__globals__", {}))
    with suppress(TypeError, ValueError):
        names.update(inspect.getclosurevars(function).nonlocals)
    return names


def _returned(name: str, annotation: Any) -> dict[str, Any]:
    kind = bare(annotation)
    if (fields := output_fields(kind)) is not None:
        return fields
    if kind in (Any, NoneType) or is_class(get_origin(kind) or kind, Mapping):
        return {}
    if isinstance(kind, Unresolved):
        raise DefinitionError(
            f"Handler '{name}' returns {kind.text}, which does not exist at run time. "
            "Define or import it at the top level of the handler's module."
        )
    raise DefinitionError(
        f"Handler '{name}' returns {inspect.formatannotation(kind)}, but outputs need names. "
        "Return a NamedTuple, TypedDict, attrs class, dataclass or pydantic model, "
        "or a dict with outputs=."
    )


def _output_type(name: str, output: str, annotation: Any) -> ValueType:
    try:
        return value_type(annotation)
    except ValueError:
        raise DefinitionError(
            f"Output '{output}' of handler '{name}' has the type '{annotation}'. "
            f"Give a Python type, or one of {listed(list(ValueType))}."
        ) from None
