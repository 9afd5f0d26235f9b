"""Runs handlers in an AWS Lambda function that SQS triggers."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any

from callstep import logs
from callstep.aws.sagemaker import check_destination
from callstep.errors import CallstepError, InvalidInput
from callstep.handlers.handler import AnyHandler
from callstep.handlers.job import Job, StopReason
from callstep.handlers.reply_sender import is_moot, persist, send_replies
from callstep.handlers.request_consumer import stopped_tokens
from callstep.handlers.router import Route, Router
from callstep.handlers.secret_reader import SecretReader
from callstep.messages import ATTRIBUTE_NAME, Reply, Request
from callstep.settings import Settings

# The end of an invocation is kept for its answer: this long, or a tenth of it if that is less.
_RESERVE_SECONDS = 2.0
_TICK_SECONDS = 0.05


def for_lambda(
    handlers: Iterable[AnyHandler], *, allow_secrets: Iterable[str] = ()
) -> Callable[[Mapping[str, Any], Any], dict[str, Any]]:
    """Make a Lambda function's entry point. Turn on ReportBatchItemFailures in its SQS trigger.

    A handler's exception fails its step. A message is reported as failed, and so comes again, only
    if it was not answered: it is unreadable, its reply cannot leave, or the invocation ran out.
    `allow_secrets` has the patterns of the secrets that steps may ask for.
    """
    router, stopped, secrets = Router(handlers), stopped_tokens(), SecretReader(allow_secrets)

    def entry_point(event: Mapping[str, Any], context: Any = None) -> dict[str, Any]:
        jobs, unanswered = _read(event, router, stopped)
        left = context.get_remaining_time_in_millis() / 1000 if context else math.inf
        invocation = _Invocation(
            time.monotonic() + left - min(_RESERVE_SECONDS, left / 10), secrets
        )
        artifact_root = Settings.load().artifact_root
        with invocation:
            unanswered += [
                id for id, job in jobs.items() if not invocation.answer(*job, artifact_root)
            ]
        return {"batchItemFailures": [{"itemIdentifier": id} for id in unanswered]}

    return entry_point


def _read(
    event: Mapping[str, Any], router: Router, stopped: MutableMapping[str, bool]
) -> tuple[dict[str, tuple[Job, Route]], list[str]]:
    """Give the jobs by message id, and the ids of messages that cannot be read or answered."""
    records = event.get("Records") if isinstance(event, Mapping) else None
    if not isinstance(records, list) or not all("messageId" in record for record in records):
        raise InvalidInput("This is not an SQS event. Trigger the function from the steps' queue.")
    jobs, unreadable = {}, []
    for record in records:
        attribute = (record.get("messageAttributes") or {}).get(ATTRIBUTE_NAME, {})
        try:
            request = Request.parse(record.get("body", ""), attribute.get("stringValue"))
            if not request.stopping:
                check_destination(request)
        except CallstepError as error:
            message = f"Message {record['messageId']} is left on its queue. {error}"
            logs.event("handler.unreadable", message, logging.WARNING)
            unreadable.append(record["messageId"])
            continue
        if request.stopping:
            stopped[request.token] = True
        if request.cancels_deferred_work or not request.stopping:
            jobs[record["messageId"]] = (
                Job(request),
                router.route(record.get("eventSourceARN", ""), request),
            )
    for job, _ in jobs.values():
        if job.request.token in stopped and not job.request.stopping:
            job.request_stop(StopReason.STOP)
    return jobs, unreadable


class _Invocation:
    """Runs jobs in turn, while one thread heartbeats for them and watches the time."""

    def __init__(self, ends_at: float, secrets: SecretReader) -> None:
        self._ends_at, self._secrets = ends_at, secrets
        self._job: Job | None = None
        self._over = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="callstep-watch", daemon=True)

    def __enter__(self) -> None:
        self._watcher.start()

    def __exit__(self, *_: object) -> None:
        # Lambda freezes the process when the entry point returns, so no call may be under way.
        self._over.set()
        self._watcher.join()

    def answer(self, job: Job, route: Route, artifact_root: str | None) -> bool:
        """Run a job and send its reply. Return whether its message may be deleted."""
        if time.monotonic() >= self._ends_at:
            return False
        job.watch_deadline()
        _beat(job, job.begin())
        self._job = job
        reply = job.run(route, artifact_root, self._secrets)
        self._job = None
        if reply:
            return _send_outcome(job, reply)
        if job.deferred:
            _beat(job, job.last_heartbeat())
        return job.deferred

    def _watch(self) -> None:
        while not self._over.wait(_TICK_SECONDS):
            if job := self._job:
                job.watch_deadline()
                if (now := time.monotonic()) >= self._ends_at:
                    job.request_stop(StopReason.SHUTDOWN)
                _beat(job, job.heartbeat_due(now))


def _beat(job: Job, heartbeat: Reply | None) -> None:
    if heartbeat and send_replies([(job.request, heartbeat)])[0]:
        job.heartbeat_was_lost()


def _send_outcome(job: Job, reply: Reply) -> bool:
    error = persist(lambda: send_replies([(job.request, reply)]))
    if error is None or is_moot(error):
        return True
    message = f"A reply did not leave, so its request will come again. {error}"
    logs.event("handler.reply.refused", message, logging.WARNING)
    return False
