"""`callstep doctor`: whether the store, the workers and the queues can keep the promises."""

import json
import socket
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from itertools import islice

import attrs
import click

from callstep.aws.clients import Refused
from callstep.aws.sqs import Queue, is_missing
from callstep.cli import arguments
from callstep.cli.arguments import settings_options
from callstep.cli.stores import NothingStored, opened
from callstep.cli.terminal import json_option, print_json, print_table
from callstep.core.committer import Committer
from callstep.core.pipelines import Pipelines
from callstep.definition.terms import Constant
from callstep.engine.records import FORMAT
from callstep.engine.tasks import Channel
from callstep.errors import CallstepError
from callstep.phrases import counted, listed
from callstep.runtime import queue_owners
from callstep.store import keys
from callstep.store.backend import Write
from callstep.store.workers import WorkerReport
from callstep.times import spoken
from callstep.views.dead_letters import dropped_note
from callstep.views.limits import missing_pool_note, pools_in_use
from callstep.views.receivers import receiver_fault, receiver_summary, recent_drops
from callstep.views.status import why_set_aside

_QUEUES_AT_ONCE = 16
# The lowest maxReceiveCount. A reply is received every 5 s while its commit keeps failing.
_REPLY_RECEIVES, _REQUEST_RECEIVES = 100, 10
_MOST_NAMED = 10


class Severity(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@attrs.frozen
class Check:
    result: Severity
    subject: str
    message: str


@click.command()
@click.option(
    "--worker",
    "only_worker",
    is_flag=True,
    help="Check only that a worker on this host is making progress, for a health check.",
)
@click.option(
    "--no-queues", is_flag=True, help="Do not call SQS, as on a host with no credentials."
)
@arguments.store_options
@settings_options("reply_queue_url")
@json_option
def doctor(only_worker: bool, no_queues: bool, as_json: bool) -> None:
    """Check the store, the workers and the queues. Exits 1 if a check fails."""
    checks: list[Check] = []
    try:
        with opened() as committer:
            for check in _local_worker(committer) if only_worker else _all(committer, no_queues):
                checks.append(check)
    except CallstepError as error:
        unused = isinstance(error, NothingStored) and not only_worker
        checks.append(Check(Severity.WARNING if unused else Severity.FAILED, "store", str(error)))
    healthy = all(check.result is not Severity.FAILED for check in checks)
    if as_json:
        print_json({"healthy": healthy, "checks": [*map(attrs.asdict, checks)]})
    else:
        print_table([attrs.astuple(check) for check in checks], status_column=0)
    sys.exit(0 if healthy else 1)


def _local_worker(committer: Committer) -> Iterator[Check]:
    """What a worker reports of others, such as one queue being down, no restart would fix."""
    host, now = socket.gethostname(), committer.clock()
    here = [
        _progress(each, now) for each in committer.store.workers.alive(now) if each.host == host
    ]
    yield from (
        [check for check in here if check.result is Severity.OK]
        or here
        or [Check(Severity.FAILED, "worker", f"No worker on {host} is alive.")]
    )


def _all(committer: Committer, no_queues: bool) -> Iterator[Check]:
    store = committer.store
    mode = " It is embedded mode's, since CALLSTEP_STORE_URL is not set." if store.embedded else ""
    for risk in store.backend.risks():
        yield Check(Severity.FAILED if risk.grave else Severity.WARNING, "store", risk.message)
    # A full or read-only Redis answers every read.
    store.backend.write([Write(add=[(keys.COUNTERS, "reply-lag-ms", 0)])])
    yield Check(Severity.OK, "store", f"Reached {store.backend.address}.{mode}")
    workers = store.workers.alive(now := committer.clock())
    yield from _workers(workers, now, store.embedded)
    # An embedded store's queues are the mock's, and this shell's credentials may be real.
    if not (store.embedded or no_queues):
        yield from _queues(committer, workers)
    if unsent := sum(store.outbox.depths().values()):
        result = Severity.OK if workers else Severity.WARNING
        yield Check(result, "outbox", f"{counted(unsent, 'request')} to be sent, or under way.")
    if letters := store.dead_letters.count():
        message = f"{counted(letters, 'dead letter')}; see `callstep dead-letters`."
        yield Check(Severity.WARNING, "replies", message)
    if dropped := store.dead_letters.dropped():
        yield Check(Severity.WARNING, "replies", dropped_note(dropped))
    yield from _receivers(committer, now)
    for name, usage in pools_in_use(committer, most=1).items():
        if note := missing_pool_note(name, usage):
            yield Check(Severity.FAILED, "pool", note)
    set_aside = store.set_aside.all()
    for id, mark in islice(set_aside.items(), _MOST_NAMED):
        yield Check(Severity.FAILED, "execution", f"{id}: {why_set_aside(mark)}")
    if (more := len(set_aside) - _MOST_NAMED) > 0:
        yield Check(Severity.FAILED, "execution", f"{more:,} more are set aside.")


def _receivers(committer: Committer, now: int) -> Iterator[Check]:
    receivers = committer.store.notifications.receivers()
    for receiver in receivers:
        if fault := receiver_fault(receiver, now):
            yield Check(Severity.FAILED, "events", fault)
        else:
            yield Check(Severity.OK, "events", receiver_summary(receiver))
        if drops := recent_drops(receiver, now):
            yield Check(Severity.WARNING, "events", drops)
    if committer.settings.events_url and not (receivers or committer.store.embedded):
        message = "CALLSTEP_EVENTS_URL is set here, but no worker has it. Only workers send events."
        yield Check(Severity.WARNING, "events", message)


def _workers(workers: list[WorkerReport], now: int, embedded: bool) -> Iterator[Check]:
    if not workers and embedded:
        yield Check(Severity.OK, "worker", "None now. `callstep run` and `dev` bring their own.")
    elif not workers:
        yield Check(Severity.FAILED, "worker", "None is alive. Start one with `callstep worker`.")
    for worker in workers:
        if worker.format < FORMAT:
            message = f"{worker.id} is of an earlier release, and holds up replies. Stop it."
            yield Check(Severity.FAILED, "worker", message)
            continue
        yield _progress(worker, now)
        for problem in worker.problems:
            yield Check(Severity.FAILED, "worker", f"{worker.id}: {problem}")
    queues = {worker.reply_queue_url or "none" for worker in workers}
    if len(queues) > 1:
        message = f"The workers have different reply queues: {listed(sorted(queues))}."
        yield Check(Severity.WARNING, "worker", message)
    elif queues == {"none"}:
        message = (
            "The workers have CALLSTEP_REPLY_QUEUE_URL=none, so replies can come only through "
            "`callstep serve`, and heartbeats not at all."
        )
        yield Check(Severity.WARNING, "worker", message)


def _progress(worker: WorkerReport, now: int) -> Check:
    if stalled := worker.stalled(now):
        idle = spoken(now - min(worker.progress.values()))
        message = (
            f"{worker.id} is alive, but has made no progress for {idle} in: {listed(stalled)}."
        )
        return Check(Severity.FAILED, "worker", message)
    age = spoken(max(0, now - worker.started_at))
    return Check(Severity.OK, "worker", f"{worker.id} is making progress, and has run for {age}.")


def _queues(committer: Committer, workers: list[WorkerReport]) -> Iterator[Check]:
    own = [committer.settings.reply_queue_url, *(each.reply_queue_url for each in workers)]
    replies = dict.fromkeys(filter(None, own))
    requests = dict.fromkeys(_request_queues(committer))
    for url in replies.keys() & requests.keys():
        message = f"{url} is the reply queue and also a step's. Give the replies their own."
        yield Check(Severity.FAILED, "queue", message)
    with ThreadPoolExecutor(_QUEUES_AT_ONCE) as pool:
        for checks in pool.map(lambda url: _queue(url, url in replies), replies | requests):
            yield from checks
    for url in replies:
        yield from _owners(committer, url)


def _owners(committer: Committer, url: str) -> Iterator[Check]:
    try:
        tags = Queue(url).tags()
    except CallstepError as error:
        if isinstance(error, Refused) and not is_missing(error):
            message = f"Cannot tell whether another installation uses {url}. {error}"
            yield Check(Severity.WARNING, "queue", message)
        return
    if others := queue_owners.other_stores(tags, committer.store, committer.clock()):
        yield Check(Severity.FAILED, "queue", queue_owners.advice(url, others))


def _request_queues(committer: Committer) -> Iterator[str]:
    """Those that the latest versions name outright, and those that requests are waiting for."""
    store = committer.store
    for pipeline in store.pipelines.all():
        latest = Pipelines(committer).version(pipeline)
        for planned in store.pipelines.plan(pipeline.name, latest.definition).steps.values():
            if planned.kind.target_key == "SqsQueueUrl" and isinstance(planned.target, Constant):
                yield str(planned.target.value)
    yield from store.resources.job_routes().values()
    for lane in store.outbox.lanes():
        channel, _, target = lane.partition(":")
        if channel == Channel.SQS:
            yield target


def _queue(url: str, has_replies: bool) -> list[Check]:
    try:
        facts = Queue(url).attributes()
    except CallstepError as error:
        return [Check(Severity.FAILED, "queue", str(error))]
    waiting = int(facts.get("ApproximateNumberOfMessages", 0))
    taken = int(facts.get("ApproximateNumberOfMessagesNotVisible", 0))
    reached = Check(Severity.OK, "queue", f"Reached {url}: {waiting:,} waiting, {taken:,} taken.")
    return [reached, *_queue_settings(url, facts, has_replies)]


def _queue_settings(url: str, facts: dict[str, str], has_replies: bool) -> Iterator[Check]:
    least = _REPLY_RECEIVES if has_replies else _REQUEST_RECEIVES
    receives = int(json.loads(facts.get("RedrivePolicy") or "{}").get("maxReceiveCount", least))
    if receives < least:
        message = (
            f"{url} has a maxReceiveCount of {receives}, so a few restarts can set a good message "
            f"aside and leave its step waiting. Raise it to {least} or more."
        )
        yield Check(Severity.WARNING, "queue", message)
    if has_replies and (delay := int(facts.get("DelaySeconds", 0))):
        message = (
            f"{url} delays replies by {delay} s, so a step that answered in time can time out. "
            "Set its DelaySeconds to 0."
        )
        yield Check(Severity.FAILED, "queue", message)
