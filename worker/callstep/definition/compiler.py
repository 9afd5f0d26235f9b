"""Checks a whole definition, and gives its plan or all of its faults."""

import re
from collections.abc import Iterable
from typing import Any

from callstep import jsontext
from callstep.definition import graph
from callstep.definition.aws_rules import aws_faults, ending_faults
from callstep.definition.expressions import Expressions
from callstep.definition.kinds import KINDS
from callstep.definition.plan import Dependency, Plan, PlannedParameter, PlannedStep
from callstep.definition.references import AlreadyReported, Names
from callstep.definition.schedules import read_schedules
from callstep.definition.serialize import LANGUAGE_VERSION
from callstep.definition.step_options import read_outputs
from callstep.definition.terms import EndingProperty, Iteration, Output
from callstep.definition.types import TriggerCondition, ValueType
from callstep.definition.values import FAILURE_VARIABLES, PARAMETER_CLASSES
from callstep.documents import MOST_FAULTS, Element, TooManyFaults
from callstep.errors import DefinitionError, Fault, InvalidInput
from callstep.phrases import did_you_mean, listed, quoted

MAX_DEFINITION_BYTES = 16 * 1024 * 1024
MAX_STEPS = 10_000

_PIPELINE_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,254}[A-Za-z0-9])?")
_STEP_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_PARAMETER_NAME = re.compile(r"[A-Za-z0-9_-]{1,256}")

_STEP_KEYS = ("Arguments", "DependsOn", "DisplayName", "Description")


class CheckedText(str):
    """The JSON text of a definition, with the plan that checking it gave."""

    name: str  # the pipeline's name, which was checked too
    plan: Plan  # so that storing the definition need not compile it again


def check_definition(name: str, text: str, aws: bool = False) -> Plan:
    """Compile a new definition. With `aws`, also refuse what SageMaker would."""
    faults = name_faults(name)
    try:
        document = parse_document(text)
    except DefinitionError as error:
        raise DefinitionError([*faults, *error.faults]) from None
    plan = compile_document(document, faults + (aws_faults(document) if aws else []))
    if aws and (faults := ending_faults(plan)):
        raise DefinitionError(faults)
    return plan


def name_faults(name: object) -> list[Fault]:
    if isinstance(name, str) and _PIPELINE_NAME.fullmatch(name):
        return []
    rule = "letters, digits and inner dashes, up to 256 characters"
    return [Fault(f"The pipeline name {quoted(name)} must be made of {rule}.")]


def check_size(text: str) -> None:
    if (size := len(text.encode(errors="replace"))) > MAX_DEFINITION_BYTES:
        raise DefinitionError(
            f"The definition is {size:,} bytes, over the limit of {MAX_DEFINITION_BYTES:,}."
        )


def parse_document(text: str) -> Any:
    check_size(text)
    try:
        return jsontext.loads_plain(text, "The definition")
    except InvalidInput as error:
        raise DefinitionError(str(error)) from None


def compile_document(
    document: Any, known_faults: Iterable[Fault] = (), stored: bool = False
) -> Plan:
    """Give a document's plan, or raise one DefinitionError with `known_faults` and all others.

    A `stored` definition was accepted once and keeps its meaning, so it may have a step that never
    runs, or a timeout in months that is written "30m".
    """
    faults = list(known_faults)
    try:
        jsontext.check_depth(document, "The definition")
        plan = _Compiler(Element(document, "", faults), stored).compile()
    except InvalidInput as error:
        raise DefinitionError([*faults, Fault(str(error))]) from None
    except TooManyFaults:
        raise DefinitionError(
            [*faults, Fault(f"Checking ended at {MOST_FAULTS} faults.")]
        ) from None
    if faults:
        raise DefinitionError(faults)
    return plan


class _Compiler:
    """Compiles one document. It declares all names first, since a step may read a later one."""

    def __init__(self, root: Element, stored: bool) -> None:
        self._root = root
        self._names = Names({}, {}, stored)
        self._declared: list[tuple[PlannedStep, Element]] = []

    def compile(self) -> Plan:
        root = self._root
        optional = (
            "Metadata",
            "Parameters",
            "OnFailure",
            "Schedules",
            "MaxActiveExecutions",
            "PipelineExperimentConfig",
            "MlflowConfig",
        )
        root.has_keys(["Version", "Steps"], optional)
        root["Version"].choice("version", [LANGUAGE_VERSION])
        root["Metadata"].of(dict)
        if root["Steps"].value == []:
            root["Steps"].fault("needs at least one step.")
        for parameter in root["Parameters"].items():
            self._declare_parameter(parameter)
        self._declare_steps(root["Steps"], None, None)
        main_steps = len(self._declared)
        self._declare_steps(root["OnFailure"], None, None)
        for step, element in self._declared[main_steps:]:
            step.on_failure = True
            if step.kind.halts:
                element.fault(
                    "is a Fail step in on_failure, where the execution has failed already."
                )
        # A selector may read a job step of its body, so ForEach steps come last.
        for step, element in sorted(self._declared, key=lambda pair: bool(pair[0].body)):
            if step.kind.read_first:
                step.kind.read_first(step, element, Expressions(self._names, step.name))
        for step, element in self._declared:
            self._check_child_names(step, element)
            expressions = Expressions(self._names, step.loop)
            step.kind.read(step, element, expressions)
            self._add_dependencies(step, element, expressions)
            for name in sorted(expressions.variables.intersection(FAILURE_VARIABLES)):
                if not step.on_failure:
                    element.fault(f"reads Execution.{name}, which exists only in on_failure.")
        for step, element in self._declared:
            self._check_teardown(step, element["CleansUp"])
        steps = graph.link({n: step for n, step in self._names.steps.items() if step}, root.faults)
        if not (root.faults or self._names.stored):
            root.faults.extend(graph.never_running(steps, warnings=False)[:MOST_FAULTS])
        # SageMaker's own pipelines may have some such steps, so those are only warned of.
        warnings = [] if root.faults else graph.never_running(steps, warnings=True)
        parameters = {name: spec for name, spec in self._names.parameters.items() if spec}
        return Plan(
            parameters,
            steps,
            tuple(warnings),
            max_active=root["MaxActiveExecutions"].at_least(int, 1),
            schedules=read_schedules(root["Schedules"]),
        )

    def _declare_parameter(self, element: Element) -> None:
        name = element["Name"].of(str)
        element = element.about(f"Parameter '{name}'" if name else "A parameter")
        element.has_keys(["Name", "Type"], ["DefaultValue", "EnumValues"])
        kind = element["Type"].choice("type", PARAMETER_CLASSES)
        if name is None:
            return
        if not _PARAMETER_NAME.fullmatch(name):
            element["Name"].fault("needs a name of letters, digits, '-' and '_', up to 256.")
        if name in self._names.parameters:
            element["Name"].fault("is declared twice.")
        self._names.parameters[name] = _parameter(name, ValueType(kind), element) if kind else None

    def _declare_steps(
        self, steps: Element, loop: PlannedStep | None, branch: Dependency | None
    ) -> None:
        if isinstance(steps.value, list) and len(self._names.steps) + len(steps.value) > MAX_STEPS:
            _refuse_step_count(len(self._names.steps) + len(steps.value))
        for element in steps.items():
            name = element["Name"].value
            if not isinstance(name, str):
                element.fault(f"has {quoted(element.value)} where a step with a Name belongs.")
                continue
            element = element.about(f"Step '{name}'")
            step = self._declare_step(name, element, loop)
            if name in self._names.steps:
                element["Name"].fault("has the name of another step. Each needs a name of its own.")
                # It is still checked, and what is inside it needs a step of its own to point to.
                name = f"{name} ({element.path})"
                if step:
                    step.name = name
            self._names.steps[name] = step
            if step and loop:
                loop.body.append(name)
            if len(self._names.steps) > MAX_STEPS:
                _refuse_step_count(len(self._names.steps))
            if step is None:
                continue
            self._declared.append((step, element))
            step.dependencies += filter(None, [branch])
            arguments = element["Arguments"]
            for key, outcome in step.kind.branches.items():
                self._declare_steps(arguments[key], loop, Dependency(name, outcome=outcome))
            if step.kind.body_key:
                self._declare_steps(arguments[step.kind.body_key], step, None)

    def _declare_step(
        self, name: str, element: Element, loop: PlannedStep | None
    ) -> PlannedStep | None:
        if not _STEP_NAME.fullmatch(name):
            element["Name"].fault("needs a name of letters, digits, '-' and '_', up to 64.")
        given = element["Type"].value
        if not isinstance(given, str) or given not in KINDS:
            element["Type"].fault(
                f"has the type {quoted(given)}, which Callstep does not run. "
                f"It runs: {listed(KINDS)}.{did_you_mean(str(given), KINDS)}"
            )
            return None
        kind = KINDS[given]
        if loop and kind.body_key:
            element["Type"].fault(f"is a ForEach inside ForEach '{loop.name}'. They do not nest.")
            return None
        required = ["Name", "Type", *filter(None, [kind.target_key])]
        element.has_keys(required, [*_STEP_KEYS, *kind.optional_keys])
        return PlannedStep(
            name=name,
            kind=kind,
            path=element.path,
            display_name=element["DisplayName"].of(str),
            description=element["Description"].of(str),
            loop=loop.name if loop else None,
            outputs=dict(kind.properties) or read_outputs(element["OutputParameters"]),
        )

    def _check_child_names(self, step: PlannedStep, element: Element) -> None:
        stem, _, index = step.name.rpartition("-")
        if index.isdigit() and (other := self._names.steps.get(stem)) and other.loop:
            element["Name"].fault(
                f"has a name that ForEach '{other.loop}' gives to a child of '{stem}'. Rename one."
            )

    def _add_dependencies(
        self, planned: PlannedStep, element: Element, expressions: Expressions
    ) -> None:
        dependencies = list(
            filter(None, (self._dependency(each, planned) for each in element["DependsOn"].items()))
        )
        setups = (self._dependency(each, planned) for each in element["CleansUp"].items())
        planned.cleans_up = tuple(
            dict.fromkeys(dependency.step for dependency in setups if dependency)
        )
        for place, it in enumerate(dependencies if planned.cleans_up else ()):
            if it == Dependency(it.step) and self._step(it.step).loop == planned.loop:
                dependencies[place] = Dependency(it.step, TriggerCondition.ALWAYS)
        dependencies += [Dependency(name, TriggerCondition.ALWAYS) for name in planned.cleans_up]
        named = {dependency.step for dependency in dependencies}
        always_runs = planned.kind.calls_out and any(
            dependency.trigger is TriggerCondition.ALWAYS
            and self._step(dependency.step).loop == planned.loop
            for dependency in dependencies
        )
        planned.parameters = expressions.parameters
        for reference, optional in expressions.read:
            step = reference.loop if isinstance(reference, Iteration) else reference.step
            planned.reads.append(
                Output(step, "") if isinstance(reference, Iteration) else reference
            )
            # A ForEach has its counts however it ends, so a trigger given by hand decides alone.
            is_summary = isinstance(reference, Output) and self._step(step).body
            if planned.on_failure and not self._step(step).on_failure:
                planned.reads_any_ending.add(step)
            elif isinstance(reference, EndingProperty):
                dependencies.append(Dependency(step, TriggerCondition.ALWAYS, only_waits=True))
            elif always_runs and self._step(step).loop == planned.loop:
                planned.reads_any_ending.add(step)
                dependencies.append(Dependency(step, TriggerCondition.ALWAYS))
            elif not (is_summary and step in named):
                dependencies.append(
                    Dependency(
                        step, TriggerCondition("CompletedOrSkipped" if optional else "Completed")
                    )
                )
        others = (self._step(name) for name in dict.fromkeys(it.step for it in dependencies))
        for other in (it for it in others if it.on_failure and not planned.on_failure):
            element.fault(f"needs step '{other.name}', which is in on_failure and runs after it.")
        for dependency in dependencies:
            outside = planned.loop is not None and self._step(dependency.step).loop is None
            (self._step(str(planned.loop)) if outside else planned).dependencies.append(dependency)

    def _check_teardown(self, step: PlannedStep, element: Element) -> None:
        for setup in map(self._step, step.cleans_up):
            if setup.loop != step.loop:
                element.fault(f"runs for each item, so it cannot clean up '{setup.name}' outside.")
            if step.on_failure and not setup.on_failure:
                element.fault(
                    f"is in on_failure, so it cannot clean up '{setup.name}', which is not. "
                    "Put it among the steps: a teardown runs after a failure too."
                )
            if cached := next((each for each in (setup, step) if each.cache), None):
                element.fault(
                    f"cleans up '{setup.name}', so both must really run each time. "
                    f"Turn off the cache of '{cached.name}'."
                )

    def _dependency(self, entry: Element, step: PlannedStep) -> Dependency | None:
        name, trigger = entry.value, None
        if not isinstance(name, str):
            if not entry.has_keys(["Step"], ["Trigger"]):
                return None
            name = entry["Step"].of(str)
            trigger = entry["Trigger"].choice("trigger", list(TriggerCondition))
        try:
            if name is not None:
                self._names.visible(name, step.loop, "depends on")
                return Dependency(name, TriggerCondition(trigger or "Completed"))
        except InvalidInput as error:
            entry.fault(str(error))
        except AlreadyReported:
            pass
        return None

    def _step(self, name: str) -> PlannedStep:
        step = self._names.steps[name]
        assert step is not None  # A reference to a faulty step is never kept.
        return step


def _parameter(name: str, kind: ValueType, element: Element) -> PlannedParameter:
    default = element["DefaultValue"].value
    choices = tuple(
        text for each in element["EnumValues"].items() if (text := each.of(str)) is not None
    )
    if choices and kind is not ValueType.String:
        element["EnumValues"].fault("has EnumValues, which only a String parameter can have.")
    if kind is ValueType.Float and type(default) is int and abs(default) < 2**1023:
        default = float(default)
    if default is None:
        pass
    elif kind is ValueType.Json:
        default = element["DefaultValue"].parsed(_json_default)
    elif ValueType.of_value(default) is not kind or (kind is ValueType.Float and default * 0 != 0):
        element["DefaultValue"].fault(f"is of type {kind}, but its default is {quoted(default)}.")
    elif choices and default not in choices:
        element["DefaultValue"].fault(
            f"has the default {quoted(default)}, none of {listed(choices)}."
        )
    return PlannedParameter(name, kind, default, choices)


def _json_default(default: object) -> Any:
    if not isinstance(default, list | tuple | dict):
        raise InvalidInput(f"{quoted(default)} is neither a list nor an object.")
    try:
        return jsontext.loads_plain(jsontext.dumps(default), "The default")
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"The default cannot be written as JSON: {error}.") from None


def _refuse_step_count(count: int) -> None:
    raise InvalidInput(
        f"The definition has {count:,} steps or more, over the limit of {MAX_STEPS:,}."
    )
