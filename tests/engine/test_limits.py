from datetime import timedelta

import boto3
import pytest

from callstep import (
    ApprovalStep,
    CacheConfig,
    Client,
    Conflict,
    FailStep,
    ForEachStep,
    InvalidInput,
    ParameterInteger,
    Pipeline,
    StepDependency,
    StepRetryPolicy,
    TriggerCondition,
    WaitStep,
)
from callstep.core.current import current
from callstep.core.executions import Executions
from callstep.core.pools import Pools
from callstep.engine.running_time import running_time
from callstep.testing import Kit, Success, run_pipeline
from callstep.views.limits import pools_in_use
from callstep.views.status import view_execution
from tests.support.scenes import call


@pytest.fixture
def kit(store_settings):
    with Kit(store_url=store_settings.store_url, namespace=store_settings.namespace) as kit:
        Client().set_pool("gpu", 1)
        yield kit


def started(count, *steps, **options):
    pipeline = Pipeline("p", steps=steps, **options)
    pipeline.upsert()
    return [pipeline.start() for _ in range(count)]


def train(**options):
    return ApprovalStep("train", pool="gpu", **options)


def at_work(kit, executions):
    results = [kit.result(each)["train"] for each in executions]
    return [
        n for n, it in enumerate(results) if it.status == "Executing" and "pool" not in it.reason
    ]


def finish(kit, execution):
    Client().succeed(kit.token(execution, "train"))


def gpu():
    usage = pools_in_use(current())["gpu"]
    return usage.holding, usage.waiting


@pytest.mark.parametrize("limit", ["pool", "pipeline"])
def test_places_are_granted_in_the_order_of_arrival(kit, limit):
    if limit == "pool":
        executions = started(6, train())
    else:
        executions = started(6, ApprovalStep("train"), max_active_executions=1)
    for turn, execution in enumerate(executions):
        assert at_work(kit, executions) == [turn]
        finish(kit, execution)
    assert {each.status for each in executions} == {"Succeeded"}


def test_what_waits_says_who_holds_the_places(kit):
    first, second, third = started(3, train(), max_active_executions=2)
    said = f"Waits for a place in pool 'gpu', which has 1. Held by: {first.id}/train."
    assert kit.result(second)["train"].reason == said
    reason = kit.result(third).reason
    assert reason.startswith("Queued, as the pipeline runs 2 executions at a time. Running: ")
    assert first.id in reason
    assert (third.status, third.queued, second.queued) == ("Executing", True, False)


def test_an_execution_whose_turn_it_is_does_not_say_that_it_waits_for_itself(kit):
    def said(execution):
        return view_execution(current(), execution.id).queued

    [first] = started(1, train(), max_active_executions=1)
    assert said(first) == "Queued until a worker starts it."
    second, now = Client().start("p"), current().clock()
    assert current().store.limits.grant(now, now + 1) == 1
    assert said(first) == "Queued until a worker starts it."
    assert said(second).endswith(f"1 execution at a time. Running: {first.id}.")


def test_a_sweep_does_not_count_the_items_that_wait_for_a_pool_as_running(kit):
    [execution] = started(1, ForEachStep("sweep", [1], for_each_body=[train()]))
    assert (
        kit.result(execution)["sweep"].reason == "1 item; steps: 1 running or waiting for a pool."
    )


def test_the_items_of_a_sweep_take_a_pool_in_order_and_waiting_does_not_count_as_a_timeout():
    fit = call("fit", pool="gpu", timeout="90min")
    pipeline = Pipeline("p", steps=[ForEachStep("sweep", list(range(12)), for_each_body=[fit])])
    result = run_pipeline(pipeline, replies={"fit": Success(after="1h")}, pools={"gpu": 2})
    ended = [result[f"fit-{n}"].ended for n in range(12)]
    assert ended == [timedelta(hours=1 + n // 2) for n in range(12)]


@pytest.mark.parametrize("ending", ["failure", "timeout", "stop", "deletion"])
def test_a_place_is_given_back_however_its_attempt_ends(kit, ending):
    first, second = started(2, train(timeout="1h"))
    kit.drain()
    if ending == "failure":
        Client().fail(kit.token(first, "train"), "Out of memory.")
    elif ending == "timeout":
        kit.advance("61min")
    elif ending == "stop":
        first.stop()
    else:
        Executions(current()).delete(first.id, force=True)
    assert (at_work(kit, [second]), gpu()) == ([0], (1, 0))


def test_a_step_holds_no_place_between_attempts_and_joins_the_end_of_the_line(kit):
    policy = StepRetryPolicy(["Callstep.ALL"], interval_seconds=60)
    executions = first, second, third = started(3, train(retry_policies=[policy]))
    kit.drain()
    Client().fail(kit.token(first, "train"), "Out of memory.")
    kit.advance("5min")
    for execution in (second, third, first):
        assert at_work(kit, executions) == [executions.index(execution)]
        finish(kit, execution)
    assert (kit.result(first)["train"].attempts, gpu()) == (2, (0, 0))


def test_a_stop_or_a_fail_step_ends_a_wait_for_a_pool_at_once(kit):
    steps = train(), WaitStep("wait", "1h"), FailStep("give-up", depends_on=["wait"])
    _, stopped, halted = started(3, *steps)
    kit.drain()
    stopped.stop()
    assert (kit.result(stopped).status, gpu()) == ("Stopped", (1, 1))
    kit.advance("2h")
    assert (halted.status, kit.result(halted)["train"].status, gpu()) == (
        "Failed",
        "Blocked",
        (1, 0),
    )


def test_a_cache_hit_needs_no_place(kit):
    [first] = started(1, step := call("train", pool="gpu", cache_config=CacheConfig(True)))
    boto3.client("sqs").create_queue(QueueName="work")
    kit.drain()
    finish(kit, first)
    Client().set_pool("gpu", 0)
    assert kit.result(started(1, step)[0]).status == "Succeeded"


def test_resizing_a_pool_starts_more_steps_and_stops_none(kit):
    executions = started(4, train())
    Client().set_pool("gpu", 3)
    assert at_work(kit, executions) == [0, 1, 2]
    Client().set_pool("gpu", 1)
    finish(kit, executions[0])
    assert at_work(kit, executions) == [1, 2]
    with pytest.raises(Conflict, match="in use"):
        Pools(current()).delete("gpu")


def test_an_unknown_pool_is_refused_at_the_start(kit):
    with pytest.raises(
        InvalidInput, match=r"pool 'gpus', which does not exist. Did you mean 'gpu'"
    ):
        started(1, ApprovalStep("train", pool="gpus"))
    assert Client().executions() == []


def test_a_queued_execution_stops_without_running_anything_and_a_retry_queues_again(kit):
    always = ApprovalStep("tell", depends_on=[StepDependency("train", TriggerCondition.ALWAYS)])
    executions = first, second, third = started(
        3, ApprovalStep("train"), always, max_active_executions=1
    )
    kit.drain()
    second.stop()
    assert (second.status, set(kit.result(second).statuses.values())) == ("Stopped", {"Pending"})
    second.retry()
    for execution in (first, third, second):
        assert at_work(kit, executions) == [executions.index(execution)]
        finish(kit, execution)
        Client().succeed(kit.token(execution, "tell"))
    assert second.status == "Succeeded"


def test_a_new_limit_counts_what_runs_already_and_lifting_it_lets_all_start(kit):
    executions = started(2, ApprovalStep("train"))
    executions += started(3, ApprovalStep("train"), max_active_executions=2)
    assert at_work(kit, executions) == [0, 1]
    finish(kit, executions[0])
    assert at_work(kit, executions) == [1, 2]
    started(0, ApprovalStep("train"))
    assert at_work(kit, executions) == [1, 2, 3, 4]


def test_deleting_an_execution_by_force_frees_its_place_or_its_turn(kit):
    executions = started(3, ApprovalStep("train"), max_active_executions=1)
    kit.drain()
    for execution in executions[1::-1]:
        Executions(current()).delete(execution.id, force=True)
    assert at_work(kit, executions[2:]) == [0]


def test_start_many_keeps_its_order_starts_all_or_none_and_can_be_repeated(kit):
    started(0, ApprovalStep("train"), parameters=[ParameterInteger("N")], max_active_executions=1)
    with pytest.raises(InvalidInput, match=r"(?s)Parameter 'N'.*refused start has: .*two"):
        Client().start_many("p", [{"N": 1}, {"N": "two"}])
    assert Client().executions() == []
    sets = [{"N": n} for n in range(5)]
    begun = Client().start_many("p", sets[:2], request_token="sweep")
    executions = Client().start_many("p", sets, request_token="sweep")
    assert (executions[:2], len(Client().executions())) == (begun, 5)
    for turn, execution in enumerate(executions):
        assert at_work(kit, executions) == [turn]
        assert execution.list_parameters()["PipelineParameters"][0]["Value"] == str(turn)
        finish(kit, execution)


def test_time_in_the_queue_does_not_count_as_running(kit):
    started(3, WaitStep("work", "1h"), max_active_executions=1)
    kit.advance("1d")
    said = [event["text"].split(" succeeded ")[1:] for event in kit.events]
    assert [rest[0].partition(".")[0] for rest in said if rest] == ["after 1 h"] * 3


def test_a_step_that_runs_after_a_stop_is_not_stopped_for_having_waited_in_a_pool(kit):
    Client().set_pool("gpu", 0)
    first = WaitStep("first", "1s")
    always = [StepDependency(first, TriggerCondition.ALWAYS)]
    [execution] = started(1, first, train(depends_on=always))
    kit.advance("1min")
    execution.stop()
    kit.drain()
    Client().set_pool("gpu", 1)
    kit.drain()
    finish(kit, execution)
    assert (kit.result(execution)["train"].status, gpu()) == ("Succeeded", (0, 0))


def test_a_queued_execution_has_not_run_however_long_its_start_took(kit):
    [execution] = started(1, train(), max_active_executions=1)
    head = Executions(current()).get(execution.id)
    head.created_at -= 4000
    assert running_time(head, current().clock()) == 0


def test_start_many_refuses_what_is_no_list_of_dicts(kit):
    started(0, train())
    with pytest.raises(InvalidInput, match="a dict of parameters for each start"):
        Client().start_many("p", {"Day": 1})


def test_a_stop_ends_the_wait_of_an_on_failure_step_for_a_pool(kit):
    Client().set_pool("gpu", 0)
    fail = FailStep("fail", "No.")
    alert = train(inputs={"status": fail.properties.Status})
    [execution] = started(1, fail, on_failure=[alert])
    kit.drain()
    execution.stop()
    result = kit.result(execution)
    assert (result.status, result["train"].status, gpu()) == ("Failed", "Blocked", (0, 0))


def test_stopping_the_queued_spares_those_that_run_and_other_pipelines(kit):
    other = Pipeline("p2", steps=[train()], max_active_executions=1)
    other.upsert()
    others = [other.start(), other.start()]
    running, *queued = started(205, ApprovalStep("train"), max_active_executions=1)
    kit.drain()
    assert Client().stop_queued("p") == queued
    assert {it.status for it in queued} == {"Stopped"}
    assert {it.status for it in (running, *others)} == {"Executing"}
    assert Client().stop_queued("p") == []


def test_an_execution_whose_turn_came_after_it_was_listed_is_not_stopped_as_queued(kit):
    first, second, third = started(3, ApprovalStep("train"), max_active_executions=1)
    kit.drain()
    listed = Executions(current()).queued("p")
    finish(kit, first)
    kit.drain()
    assert listed == [second.id, third.id]
    assert [it.id for it in Executions(current()).stop_queued(listed)] == [third.id]
    assert second.status == "Executing"
