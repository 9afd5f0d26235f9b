"""Checks the expressions and conditions of one step, and turns them into terms."""

import math

import attrs

from callstep.definition import terms
from callstep.definition.conditions import COMPARISON_CLASSES
from callstep.definition.job_properties import property_file
from callstep.definition.paths import parse_json_path
from callstep.definition.references import AlreadyReported, Names
from callstep.definition.secret_references import MISPLACED, SECRET, parse_reference
from callstep.definition.terms import Constant, Term
from callstep.definition.types import ValueType
from callstep.documents import Element
from callstep.errors import InvalidInput
from callstep.phrases import did_you_mean, quoted

_FUNCTIONS = ("Std:Join", "Std:JsonGet", "Callstep:LastOutput", "Callstep:OneOf")
_CONDITIONS = (*COMPARISON_CLASSES, "In", "Not", "Or")
# The types that a LastOutput's default may have, besides that of the output.
_OTHER_DEFAULTS = {
    ValueType.Float: {ValueType.Integer},
    ValueType.Artifact: {ValueType.String, ValueType.Json},
    ValueType.Json: set(ValueType),
}
UNBOUND = object()  # takes the place of a bare output whose fault is already reported
_UNKNOWN = terms.Item(())  # stands in for what had a fault; its type is unknown, so no more follow


@attrs.define
class Expressions:
    names: Names  # all that the definition declares
    loop: str | None  # the ForEach in whose body or selector they stand
    # Each reference to a step, and whether it stands in a OneOf.
    read: list[tuple[terms.Output | terms.Iteration, bool]] = attrs.Factory(list)
    parameters: set[str] = attrs.Factory(set)  # those read
    variables: set[str] = attrs.Factory(set)  # the execution variables read
    takes_secrets: bool = False  # whether a Secret may stand in what is being read
    _in_one_of: bool = False  # whether a OneOf is being read

    def value(self, element: Element) -> Term:
        value = element.value
        if isinstance(value, dict):
            key = next(iter(value)) if len(value) == 1 else ""
            if key == "Get":
                return self._get(element[key])
            if key == SECRET:
                return self._secret(element)
            if _names_expression(key):
                took_secrets, self.takes_secrets = self.takes_secrets, False
                term = self._function(key, element[key])
                self.takes_secrets = took_secrets
                return term
            return self.mapping(element)
        if isinstance(value, list):
            if _is_plain(value):  # A long list of data needs no term for each of its items.
                return Constant(value)
            items = tuple(
                Constant(item) if _is_plain(item) else self.value(element.item(index))
                for index, item in enumerate(value)
            )
            return Constant(value) if _all_constant(*items) else terms.ListOf(items)
        if isinstance(value, float) and not math.isfinite(value):
            element.fault(f"has the number {value}, which JSON cannot hold.")
        elif value is None or isinstance(value, str | int | float):
            return Constant(value)
        elif value is not UNBOUND:
            element.fault(
                f"has a {type(value).__name__}, which is not a JSON value: {quoted(value)}."
            )
        return _UNKNOWN

    def mapping(self, element: Element) -> Term:
        """Read an object whose keys are only names, even one called "Get"."""
        given = element.of(dict) or {}
        for key in given:
            if not isinstance(key, str):
                element.fault(f"has the key {quoted(key)}, but the keys of JSON are strings.")
        items = {key: self.value(element[key]) for key in given}
        return Constant(given) if _all_constant(*items.values()) else terms.MapOf(items)

    def text(self, element: Element, *also: ValueType) -> Term:
        term = self.value(element)
        if (found := self.type_of(term)) not in (None, ValueType.String, *also):
            element.fault(f"has a value of type {found} where a String belongs.")
            return _UNKNOWN
        return term

    def tests(self, element: Element) -> tuple[Term, ...]:
        if element.value == []:
            element.fault("needs at least one condition.")
        return tuple(self._test(item) for item in element.items())

    def type_of(self, term: Term) -> ValueType | None:
        match term:
            case Constant(value):
                return ValueType.of_value(value)
            case terms.Joined():
                return ValueType.String
            case terms.ListOf() | terms.MapOf():
                return ValueType.Json
            case terms.EarlierOutput(type=declared):
                return None if declared is ValueType.Json else declared
            case terms.FirstThatRan(choices):
                types = {self.type_of(choice) for choice in choices}
                return types.pop() if len(types) == 1 else None
        return self.names.type_of(term) if isinstance(term, terms.Reference) else None

    def _get(self, element: Element) -> Term:
        if not isinstance(element.value, str):
            element.fault(f"has a Get of {quoted(element.value)}, where a string belongs.")
            return _UNKNOWN
        try:
            reference = self.names.parse(element.value, self.loop)
        except InvalidInput as error:
            attrs.evolve(element, path=element.path.removesuffix(".Get")).fault(str(error))
            return _UNKNOWN
        except AlreadyReported:
            return _UNKNOWN
        if isinstance(reference, terms.Output | terms.Iteration):
            self.read.append((reference, self._in_one_of))
        elif isinstance(reference, terms.ParameterValue):
            self.parameters.add(reference.name)
        elif isinstance(reference, terms.ExecutionValue):
            self.variables.add(reference.name)
        return reference

    def _secret(self, element: Element) -> Term:
        """To the engine a secret is a constant: the reference, as it is written."""
        if not self.takes_secrets:
            element.fault(MISPLACED)
            return _UNKNOWN
        try:
            parse_reference(element.value[SECRET])
        except InvalidInput as error:
            element.fault(f"has a faulty Secret. {error}")
        return Constant(element.value)

    def _function(self, name: str, element: Element) -> Term:
        if name == "Std:Join":
            if element.has_keys(["Values"], ["On"]):
                on = Constant("") if element["On"].value is None else self.text(element["On"])
                return terms.Joined(on, tuple(map(self.value, element["Values"].items())))
        elif name == "Std:JsonGet":
            return self._json_get(element)
        elif name == "Callstep:LastOutput":
            return self._last_output(element)
        elif name == "Callstep:OneOf":
            if not element.value:
                element.fault("has a OneOf with no values.")
            outer, self._in_one_of = self._in_one_of, True
            choices = tuple(map(self.value, element.items()))
            self._in_one_of = outer
            return terms.FirstThatRan(choices)
        else:
            element.fault(f"uses the unknown function '{name}'.{did_you_mean(name, _FUNCTIONS)}")
        return _UNKNOWN

    def _last_output(self, element: Element) -> Term:
        if not element.has_keys(["Step", "Output"], ["Default"]):
            return _UNKNOWN
        name, output = element["Step"].of(str), element["Output"].of(str)
        if name is None or output is None:
            return _UNKNOWN
        try:
            step = self.names.of_last_output(name, output)
        except InvalidInput as error:
            element.fault(str(error))
            return _UNKNOWN
        except AlreadyReported:
            return _UNKNOWN
        step.last_outputs.add(output)
        declared = step.outputs[output]
        default = self.value(element["Default"]) if "Default" in element.value else None
        given = None if default in (None, Constant(None)) else default and self.type_of(default)
        if given and given is not declared and given not in _OTHER_DEFAULTS.get(declared, ()):
            element["Default"].fault(
                f"has a default of type {given} for output '{output}', which is {declared}."
            )
        return terms.EarlierOutput(name, output, declared, default)

    def _json_get(self, element: Element) -> Term:
        if element["PropertyFile"].value is not None:
            return self._property_file(element)
        if element.has_keys(["S3Uri", "Path"]):
            uri, path = self.text(element["S3Uri"], ValueType.Artifact), self.text(element["Path"])
            if isinstance(uri, Constant) and "://" not in uri.value:
                element["S3Uri"].fault(f"has {quoted(uri.value)} where an s3:// URI belongs.")
            if isinstance(path, Constant):
                element["Path"].parsed(parse_json_path)
            return terms.FromS3(uri, path)
        return _UNKNOWN

    def _property_file(self, element: Element) -> Term:
        file = element["PropertyFile"]
        if not (element.has_keys(["PropertyFile", "Path"]) and file.has_keys(["Get"])):
            return _UNKNOWN
        try:
            folder, name = property_file(file["Get"].value, self.names.steps)
        except InvalidInput as error:
            file.fault(str(error))
            return _UNKNOWN
        if isinstance(path := self.text(element["Path"]), Constant):
            element["Path"].parsed(parse_json_path)
        return terms.FromS3(self._get(attrs.evolve(file, value=folder)), path, name)

    def _test(self, element: Element) -> Term:
        if not isinstance(element.value, dict) or element["Type"].value is None:
            element.fault(f"has {quoted(element.value)} where a condition belongs.")
            return _UNKNOWN
        kind = element["Type"].choice("condition type", _CONDITIONS)
        if kind == "Not" and element.has_keys(["Type", "Condition"]):
            return terms.Not(self._test(element["Condition"]))
        if kind == "Or" and element.has_keys(["Type", "Conditions"]):
            return terms.AnyOf(self.tests(element["Conditions"]))
        if kind == "In" and element.has_keys(["Type", "QueryValue", "Values"]):
            query, options = self.value(element["QueryValue"]), element["Values"].items()
            return terms.AnyOf(tuple(self._compare("Equals", query, each) for each in options))
        # A RightValue of null is given, though `has_keys` would take it for missing.
        right = [] if kind == "Equals" and "RightValue" in element.value else ["RightValue"]
        if kind in COMPARISON_CLASSES and element.has_keys(
            ["Type", "LeftValue", *right], ["RightValue"]
        ):
            return self._compare(kind, self.value(element["LeftValue"]), element["RightValue"])
        return _UNKNOWN

    def _compare(self, operator: str, left: Term, element: Element) -> Term:
        right = self.value(element)
        if operator == "Equals" and right == Constant(None):
            return terms.IsNull(left)
        if problem := comparison_problem(operator, self.type_of(left), self.type_of(right)):
            element.fault(f"{problem}.")
        return terms.Compare(operator, left, right)


def comparison_problem(
    operator: str, left: ValueType | None, right: ValueType | None
) -> str | None:
    """Say why two types cannot be compared. The engine asks too, for types that only it learns."""
    if left and right and not left.compares_with(right):
        return f"compares unlike types, {left} with {right}"
    unordered = next((each for each in (left, right) if each and not each.is_ordered), None)
    if unordered and operator != "Equals":
        return f"uses {operator} on a {unordered}, but only numbers and strings have an order"
    return None


def _is_plain(value: object) -> bool:
    """Say whether a value is sound JSON with no expression in it."""
    if isinstance(value, list):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        is_data = all(isinstance(key, str) and not _names_expression(key) for key in value)
        return is_data and all(map(_is_plain, value.values()))
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, str | int | None)


def _names_expression(key: object) -> bool:
    return isinstance(key, str) and (key == "Get" or key.startswith(("Std:", "Callstep:")))


def _all_constant(*items: Term) -> bool:
    return all(isinstance(item, Constant) for item in items)
