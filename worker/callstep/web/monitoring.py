"""/healthz and /metrics, for programs. Figures are read from the store, so all servers agree."""

from collections.abc import Iterator, Mapping

import attrs
from flask import Response, request
from flask.typing import ResponseReturnValue
from prometheus_client import CollectorRegistry
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from callstep.core.committer import Committer
from callstep.engine.records import ExecutionStatus, StepStatus
from callstep.engine.replies import Verdict
from callstep.errors import Unreachable
from callstep.store.schedules import ScheduleState
from callstep.store.workers import WorkerReport
from callstep.times import SECOND
from callstep.views.limits import pools_in_use
from callstep.web.site import Routes, anyone, committer, site, user


@attrs.frozen(eq=False)
class StoreCollector(Collector):
    _committer: Committer

    def collect(self) -> Iterator[Metric]:
        store, now = self._committer.store, self._committer.clock()
        counters, workers = store.workers.counters(), store.workers.all()
        oldest = min((since for _, since in store.executions.waiting(1)), default=now)
        replies = {
            verdict.value: counters.get(f"replies:{verdict.value}", 0) for verdict in Verdict
        }
        alive = [worker for worker in workers if worker.is_alive(now)]
        stalled = sum(bool(worker.stalled(now)) for worker in alive)
        yield _labelled(
            GaugeMetricFamily,
            "executions",
            "Executions in the store.",
            "status",
            {status: store.executions.count(status=status) for status in ExecutionStatus},
        )
        yield _labelled(
            CounterMetricFamily,
            "steps_ended",
            "Steps that have ended, or were ruled out.",
            "status",
            {each: counters.get(f"steps:{each}", 0) for each in StepStatus if each.settled},
        )
        yield _gauge(
            "steps_waiting", "Steps that wait for a reply.", store.executions.count_waiting()
        )
        yield _gauge(
            "oldest_waiting_step_seconds",
            "How long the oldest open attempt has waited for its reply.",
            max(0, now - oldest) / SECOND,
        )
        yield _labelled(
            CounterMetricFamily, "replies", "Replies read from the queue.", "verdict", replies
        )
        yield SummaryMetricFamily(
            "callstep_reply_lag_seconds",
            "From sending a reply to the queue until its commit.",
            count_value=sum(replies.values()),
            sum_value=counters.get("reply-lag-ms", 0) / SECOND,
        )
        yield _gauge(
            "reply_queue_unread_seconds",
            "The longest that a reply may have lain in the queue. It grows when no worker reads.",
            max(0, now - self._read_up_to(workers, oldest, now)) / SECOND,
        )
        yield _gauge(
            "outbox_depth",
            "Requests and other deliveries that are committed and not yet done.",
            sum(store.outbox.depths().values()),
        )
        yield _gauge("dead_letters", "Replies that could not be used.", store.dead_letters.count())
        yield _gauge(
            "dead_letters_dropped",
            "Dead letters that were dropped for lack of room, since they were last cleared.",
            store.dead_letters.dropped(),
        )
        yield _gauge(
            "executions_set_aside",
            "Executions that no worker can go on with.",
            len(store.set_aside.all()),
        )
        yield _labelled(
            GaugeMetricFamily,
            "workers",
            "Workers that are alive.",
            "state",
            {"working": len(alive) - stalled, "stalled": stalled},
        )
        yield from self._pipelines(now)
        yield from self._limits()
        yield from self._schedules()
        yield from self._receivers(now)

    def _pipelines(self, now: int) -> Iterator[Metric]:
        store = self._committer.store
        created_at = {each.name: each.created_at for each in store.pipelines.all()}
        outcomes = store.outcomes.read(list(created_at)).items()
        ended = CounterMetricFamily(
            "callstep_pipeline_executions_ended",
            "Executions that have ended. Retention does not lower it.",
            labels=["pipeline", "status"],
        )
        for name, each in outcomes:
            for status, count in each.ended.items():
                ended.add_metric([name, status.value], count)
        yield ended
        yield _by_pipeline(
            "executions_active",
            "Executions that have not ended.",
            {name: each.active for name, each in outcomes},
        )
        yield _by_pipeline(
            "last_duration_seconds",
            "From start to end of the execution that ended last.",
            {n: it.last_duration / SECOND for n, it in outcomes if it.last_duration is not None},
        )
        yield _by_pipeline(
            "last_success_timestamp_seconds",
            "When an execution last succeeded; 0 if none has.",
            {name: (each.last_success or 0) / SECOND for name, each in outcomes},
        )
        yield _by_pipeline(
            "without_success_seconds",
            "The time since the last success, or since the pipeline was stored if it has had none.",
            {n: max(0, now - (it.last_success or created_at[n])) / SECOND for n, it in outcomes},
        )

    def _limits(self) -> Iterator[Metric]:
        queued = self._committer.store.limits.queued().total()
        yield _gauge("executions_queued", "Executions that wait for others to end.", queued)
        pools = pools_in_use(self._committer, most=1).items()
        for name, meaning, values in [
            ("size", "A pool's places.", {n: it.size or 0 for n, it in pools}),
            ("held", "Those that steps have.", {n: it.holding for n, it in pools}),
            ("waiting", "Steps that wait for a place.", {n: it.waiting for n, it in pools}),
        ]:
            yield _labelled(GaugeMetricFamily, f"pool_{name}", meaning, "pool", values)

    def _schedules(self) -> Iterator[Metric]:
        schedules = self._committer.store.schedules
        counts = {state.value: schedules.count(state) for state in ScheduleState}
        yield _labelled(GaugeMetricFamily, "schedules", "Schedules in the store.", "state", counts)
        failing = GaugeMetricFamily(
            "callstep_schedule_failing",
            "1 for each schedule whose latest start was refused, unless it is paused.",
            labels=["pipeline", "schedule"],
        )
        for entry in schedules.entries(ScheduleState.FAILING):
            failing.add_metric([entry.pipeline, entry.name], 1)
        yield failing

    def _receivers(self, now: int) -> Iterator[Metric]:
        receivers = self._committer.store.notifications.receivers()
        yield _labelled(
            CounterMetricFamily,
            "events_delivered",
            "Events that a receiver has taken.",
            "receiver",
            {each.name: each.delivered for each in receivers},
        )
        yield _labelled(
            CounterMetricFamily,
            "events_dropped",
            "Events that were given up, as too old or too many.",
            "receiver",
            {each.name: each.dropped for each in receivers},
        )
        yield _labelled(
            GaugeMetricFamily,
            "events_waiting",
            "Events that a receiver has not taken yet.",
            "receiver",
            {each.name: each.waiting for each in receivers},
        )
        yield _labelled(
            GaugeMetricFamily,
            "oldest_waiting_event_seconds",
            "The age of the oldest of those. It grows while a receiver fails.",
            "receiver",
            {each.name: max(0, now - (each.oldest or now)) / SECOND for each in receivers},
        )

    def _read_up_to(self, workers: list[WorkerReport], oldest_request: int, now: int) -> int:
        """A dead worker's last report counts too. With none, no reply is older than its request."""
        readers = [worker for worker in workers if worker.reply_queue_url]
        if drained_at := max((worker.drained_at for worker in readers), default=0):
            return drained_at
        return oldest_request if readers or self._committer.settings.reply_queue_url else now


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"callstep_{name}", meaning, value)


def _by_pipeline(name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    return _labelled(GaugeMetricFamily, f"pipeline_{name}", meaning, "pipeline", values)


def _labelled(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"callstep_{name}", meaning, labels=[label])
    for text, value in values.items():
        family.add_metric([str(text)], value)
    return family


routes = Routes()


@routes.get("/healthz", anyone)
def healthz() -> ResponseReturnValue:
    # Missing workers do not fail it: restarting the server would not bring them back.
    try:
        workers = committer().store.workers.alive(committer().clock())
    except Unreachable:
        return {"status": "store unreachable"}, 503
    return {"status": "ok", "workers": len(workers)}


@routes.get("/metrics", anyone)
def metrics() -> Response:
    if not (user().may_read or _scraper_may_read()):
        challenge = {"WWW-Authenticate": 'Basic realm="callstep"'}
        text = "Give the id and secret of a key that may read, by HTTP basic authentication.\n"
        return Response(text, 401, challenge, mimetype="text/plain")
    registry = CollectorRegistry()
    registry.register(StoreCollector(committer()))
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    try:
        return Response(encode(registry), content_type=content_type)
    except Unreachable as error:
        return Response(f"{error}\n", 503, mimetype="text/plain")


def _scraper_may_read() -> bool:
    if not (given := request.authorization) or given.type != "basic":
        return False
    key = site().key_for(given.username or "", given.password or "")
    return key is not None and key.role.may_read
