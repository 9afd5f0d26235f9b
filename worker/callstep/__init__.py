"""Pipelines whose steps run somewhere else, in the language of SageMaker Pipelines."""

from importlib import import_module
from typing import TYPE_CHECKING

from callstep.definition.call_steps import (
    ApprovalStep,
    CallbackStep,
    CeleryStep,
    Lambda,
    LambdaStep,
)
from callstep.definition.conditions import (
    ConditionEquals,
    ConditionGreaterThan,
    ConditionGreaterThanOrEqualTo,
    ConditionIn,
    ConditionLessThan,
    ConditionLessThanOrEqualTo,
    ConditionNot,
    ConditionOr,
)
from callstep.definition.job_steps import JobStep, PropertyFile
from callstep.definition.options import (
    CacheConfig,
    CallbackOutput,
    LambdaOutput,
    ParallelismConfiguration,
    PipelineExperimentConfig,
    SelectiveExecutionConfig,
    StepRetryPolicy,
)
from callstep.definition.schedules import PipelineSchedule
from callstep.definition.steps import (
    ConditionStep,
    CurrentItem,
    FailStep,
    ForEachSelector,
    ForEachStep,
    IterationOutput,
    StepCollection,
    StepDependency,
    WaitStep,
)
from callstep.definition.types import (
    CallbackOutputTypeEnum,
    ForEachSelectorPickType,
    LambdaOutputTypeEnum,
    StepExceptionTypeEnum,
    TriggerCondition,
)
from callstep.definition.values import (
    ExecutionVariables,
    Join,
    JsonGet,
    LastOutput,
    OneOf,
    ParameterBoolean,
    ParameterFloat,
    ParameterInteger,
    ParameterJson,
    ParameterString,
    Secret,
)
from callstep.errors import (
    CallstepError,
    Conflict,
    DefinitionError,
    ExecutionFailed,
    InvalidInput,
    NotFound,
    Unreachable,
    WaitTimeout,
)

# These bring the engine and the store with them, which a handler or `--help` has no use for.
_ON_FIRST_USE = {
    "Client": "callstep.client.client",
    "Execution": "callstep.client.execution",
    "Pipeline": "callstep.client.pipeline",
    "embedded": "callstep.local",
}

if TYPE_CHECKING:
    from callstep.client.client import Client
    from callstep.client.execution import Execution
    from callstep.client.pipeline import Pipeline
    from callstep.local import embedded
else:

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'callstep' has no attribute '{name}'")
        return getattr(import_module(_ON_FIRST_USE[name]), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "ApprovalStep",
    "CacheConfig",
    "CallbackOutput",
    "CallbackOutputTypeEnum",
    "CallbackStep",
    "CallstepError",
    "CeleryStep",
    "Client",
    "ConditionEquals",
    "ConditionGreaterThan",
    "ConditionGreaterThanOrEqualTo",
    "ConditionIn",
    "ConditionLessThan",
    "ConditionLessThanOrEqualTo",
    "ConditionNot",
    "ConditionOr",
    "ConditionStep",
    "Conflict",
    "CurrentItem",
    "DefinitionError",
    "Execution",
    "ExecutionFailed",
    "ExecutionVariables",
    "FailStep",
    "ForEachSelector",
    "ForEachSelectorPickType",
    "ForEachStep",
    "InvalidInput",
    "IterationOutput",
    "JobStep",
    "Join",
    "JsonGet",
    "Lambda",
    "LambdaOutput",
    "LambdaOutputTypeEnum",
    "LambdaStep",
    "LastOutput",
    "NotFound",
    "OneOf",
    "ParallelismConfiguration",
    "ParameterBoolean",
    "ParameterFloat",
    "ParameterInteger",
    "ParameterJson",
    "ParameterString",
    "Pipeline",
    "PipelineExperimentConfig",
    "PipelineSchedule",
    "PropertyFile",
    "Secret",
    "SelectiveExecutionConfig",
    "StepCollection",
    "StepDependency",
    "StepExceptionTypeEnum",
    "StepRetryPolicy",
    "TriggerCondition",
    "Unreachable",
    "WaitStep",
    "WaitTimeout",
    "embedded",
]
