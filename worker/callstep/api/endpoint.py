"""Finds out who calls the API, checks the request, and runs the operation that it names."""

import logging
import re
import uuid
from collections.abc import Callable

from flask import Response
from werkzeug.exceptions import ClientDisconnected
from werkzeug.wrappers import Request

from callstep import jsontext, logs
from callstep.api import executions, pipelines, scheduler, shapes
from callstep.api.access import Access, GuessLimiter, Role
from callstep.api.calls import Call, Caller
from callstep.api.errors import ApiError, as_api_error, denied
from callstep.api.executions import StepLister
from callstep.api.resources import RESOURCE_OPERATIONS
from callstep.api.signatures import RequestSignature
from callstep.core.committer import Committer
from callstep.definition.compiler import MAX_DEFINITION_BYTES
from callstep.definition.values import Json
from callstep.errors import InvalidInput, NotFound, Unreachable
from callstep.messages import MAX_MESSAGE_BYTES
from callstep.phrases import quoted
from callstep.randomness import random_bytes

# A body may be larger than what it carries: JSON escapes text and spells out names.
MAX_BODY_BYTES = 3 * MAX_DEFINITION_BYTES + MAX_MESSAGE_BYTES
_MAX_PLAIN_BODY_BYTES = 4 * MAX_MESSAGE_BYTES
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_MOST_STRINGS = 1000  # in a request with a definition, its tags included
_CARRY_A_DEFINITION = ("CreatePipeline", "UpdatePipeline")
_REPLIES = ("SendPipelineExecutionStepSuccess", "SendPipelineExecutionStepFailure")
_READS = ("Describe", "List", "Get")
_BY_TOKEN = Caller(Role.REPLY)

_OPERATIONS: dict[str, Callable[[Call], Json]] = {
    operation.__name__.title().replace("_", ""): operation
    for operation in (
        pipelines.create_pipeline,
        pipelines.update_pipeline,
        pipelines.delete_pipeline,
        pipelines.describe_pipeline,
        pipelines.list_pipelines,
        pipelines.list_pipeline_versions,
        pipelines.update_pipeline_version,
        pipelines.add_tags,
        pipelines.delete_tags,
        pipelines.list_tags,
        executions.start_pipeline_execution,
        executions.stop_pipeline_execution,
        executions.retry_pipeline_execution,
        executions.update_pipeline_execution,
        executions.describe_pipeline_execution,
        executions.describe_pipeline_definition_for_execution,
        executions.list_pipeline_parameters_for_execution,
        executions.list_pipeline_executions,
        executions.send_pipeline_execution_step_success,
        executions.send_pipeline_execution_step_failure,
    )
}
# The SageMaker SDK v3 looks its role up before an upsert, and goes on if it may not.
_NO_IAM = (
    "<ErrorResponse><Error><Type>Sender</Type><Code>AccessDenied</Code>"
    "<Message>Callstep has no IAM roles.</Message></Error></ErrorResponse>"
)


class Endpoint:
    def __init__(self, committer: Committer, access: Access) -> None:
        self._committer, self._access = committer, access
        self._executions = (
            _OPERATIONS | RESOURCE_OPERATIONS | {"ListPipelineExecutionSteps": StepLister()}
        )
        self._wrong_tokens = GuessLimiter()

    def answer(self, request: Request) -> Response:
        signature = RequestSignature.of(request)
        if signature and signature.service == "iam":
            return Response(_NO_IAM, 403, mimetype="text/xml")
        try:
            return _response(request, self._answer(request, signature))
        except Exception as error:
            return error_response(request, error)

    def _answer(self, request: Request, signature: RequestSignature | None) -> Json:
        if for_scheduler := is_for_scheduler(request):
            name = scheduler.operation_of(request)
            model, run = shapes.scheduler_operations()[name], scheduler.OPERATIONS[name]
        else:
            name = self._operation_named(request.headers.get("X-Amz-Target", ""))
            model, run = shapes.operations()[name], self._executions[name]
        try:
            caller, body = self._admit(request, signature, name)
        except ApiError as error:
            fields = {"operation": name, "address": request.remote_addr}
            logs.event("api.refused", str(error), logging.INFO, **fields)
            raise
        given = scheduler.with_address(request, _parsed(body)) if for_scheduler else _parsed(body)
        members = shapes.checked(model.input, given, self._committer.settings.strict_aws)
        try:
            result = run(Call(self._committer, caller, name, members))
        except NotFound:
            if caller is _BY_TOKEN:
                self._wrong_tokens.wrong(request.remote_addr)
            raise
        except Unreachable:
            if caller.role.may_read:
                raise
            raise Unreachable("The store is not answering. Try again.") from None
        if caller.key_id and name not in _REPLIES and not name.startswith(_READS):
            subject = result.get("PipelineExecutionArn") or result.get("PipelineArn")
            logs.event(
                "api.called",
                f"Key '{caller.key_id}' called {name}.",
                resource=subject or result.get("ScheduleArn") or members.get("ResourceArn"),
            )
        written: Json = shapes.written(model.output, result)
        return written

    def _operation_named(self, target: str) -> str:
        service, _, name = target.partition(".")
        if service == "SageMaker" and name in self._executions and name in shapes.operations():
            return name
        asked = f"It does not serve {quoted(target)}" if target else "X-Amz-Target names none"
        raise ApiError(
            "UnknownOperationException",
            "This is Callstep, which serves SageMaker's operations on pipelines and their tags, "
            f"and describes the jobs and models of its local runners. {asked}.",
        )

    def _admit(
        self, request: Request, signature: RequestSignature | None, operation: str
    ) -> tuple[Caller, bytes]:
        """The caller and the body. Nothing is parsed for one who has no right to the operation."""
        if (keys := self._access.keys) is None:
            return Caller(Role.ADMIN), _body(request, operation)
        if signature and (key := keys.get(signature.key_id)):
            signature.check_claims(request, self._committer.clock())
            body = _body(request, operation)
            signature.verify(request, body, key.secret)
            if not _permits(key.role, operation):
                raise denied(
                    f"Key '{key.id}' has the role '{key.role}', so it may not call {operation}."
                )
            return Caller(key.role, key.id), body
        if self._access.token_replies and operation in _REPLIES:
            if seconds := self._wrong_tokens.wait(request.remote_addr):
                message = f"Too many unknown tokens came from this address. Wait {seconds} s."
                raise ApiError("ThrottlingException", message, 429, seconds)
            return _BY_TOKEN, _body(request, operation)
        raise _stranger(request, signature, operation)


def is_for_scheduler(request: Request) -> bool:
    """Only its signature tells such a call from a request for a page."""
    signature = RequestSignature.of(request)
    return signature is not None and signature.service == scheduler.SERVICE


def _permits(role: Role, operation: str) -> bool:
    if operation in _REPLIES:
        return role.may_reply
    return role.may_read if operation.startswith(_READS) else role.may_change


def _stranger(request: Request, signature: RequestSignature | None, operation: str) -> ApiError:
    if signature:
        hint = " To reply with AWS credentials, the server needs --token-replies."
        return denied(
            "The access key is not in this server's keys file."
            + (hint if operation in _REPLIES else ""),
            "UnrecognizedClientException",
        )
    unsigned = "Authorization" not in request.headers
    return denied(
        "This server needs requests signed with Signature Version 4, by a key of its keys file.",
        "MissingAuthenticationTokenException" if unsigned else "IncompleteSignatureException",
    )


def _body(request: Request, operation: str) -> bytes:
    most = MAX_BODY_BYTES if operation in _CARRY_A_DEFINITION else _MAX_PLAIN_BODY_BYTES
    if (size := request.content_length or 0) <= most:
        request.max_content_length = most + 1  # A chunked body does not say how long it is.
        try:
            body = request.get_data()
        except ClientDisconnected:
            raise InvalidInput("The request ended before its body did.") from None
        if len(body) <= most:
            return body
    raise ApiError(
        "ValidationException",
        f"The request is {f'{size:,} bytes, ' if size else ''}over the limit of {most:,} bytes for "
        f"{operation}. Pass large data as an artifact.",
        413,
    )


def _parsed(body: bytes) -> object:
    """Only a definition's text may make a body large: millions of values take long to parse."""
    most = _MAX_PLAIN_BODY_BYTES
    if len(body) > most and len(_STRING.sub(b"", body, _MOST_STRINGS)) > most:
        raise InvalidInput(f"Apart from its definition, a request may have {most:,} bytes.")
    document = jsontext.loads_plain(body or b"{}", "The request")
    jsontext.check_depth(document, "The request")
    return document


def error_response(request: Request, error: Exception) -> Response:
    """Call this while handling `error`."""
    if (known := as_api_error(error)) is None:
        logs.unexpected("The API failed to answer a request.")
        known = ApiError("InternalFailure", "Callstep failed; its log has the cause.", 500)
    known = scheduler.reworded(known) if is_for_scheduler(request) else known
    response = _response(request, {"__type": known.code, "Message": str(known)}, known.status)
    response.headers["x-amzn-ErrorType"] = known.code
    if known.retry_after:
        response.headers["Retry-After"] = str(known.retry_after)
    return response


def _response(request: Request, body: Json, status: int = 200) -> Response:
    headers = {"x-amzn-RequestId": str(uuid.UUID(bytes=random_bytes(), version=4))}
    kind = "application/json" if is_for_scheduler(request) else "application/x-amz-json-1.1"
    return Response(jsontext.dumps(body), status, headers, content_type=kind)
