import os
from datetime import UTC, datetime

import boto3
import pytest

from callstep import Pipeline, PipelineSchedule
from callstep.api.access import Role
from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.core.schedules import Schedules
from callstep.local.http_server import serving
from callstep.local.stack import running_stack
from callstep.runtime.schedule_starter import start_due
from callstep.server import create_app
from callstep.store import keys
from callstep.times import DAY, HOUR, from_datetime, to_datetime
from tests.api.support import ROLE, column, create, definition, refused, sagemaker
from tests.support.processes import eventually
from tests.web.scenes import call
from tests.web.visiting import SECRET, with_keys

SIZE = {"Name": "Size", "Type": "Integer", "DefaultValue": 1}


@pytest.fixture
def scheduler(serve, api):
    create(api, "sales", definition(parameters=[SIZE])), create(api, "stock")
    return sagemaker(serve(), service="scheduler")


@pytest.fixture
def committer(store, store_settings, clock):
    return Committer(store, store_settings, clock)


def request(name="nightly", pipeline="sales", size=None, target=None, **members):
    given = {"PipelineParameterList": [{"Name": "Size", "Value": size}] if size else []}
    arn = f"arn:aws:sagemaker:us-east-1:123456789012:pipeline/{pipeline}"
    return {
        "Name": name,
        "ScheduleExpression": "cron(0 2 * * ? *)",
        "FlexibleTimeWindow": {"Mode": "OFF"},
        "Target": {"Arn": arn, "RoleArn": ROLE, "SageMakerPipelineParameters": given}
        | (target or {}),
    } | members


def started_by(committer, moment):
    committer.clock.now = moment
    start_due(committer)
    return list(committer.store.executions.scan(descending=False))


def declare(api, pipeline):
    schedules = [PipelineSchedule("nightly", cron="0 3 * * *")]
    create(api, pipeline, Pipeline(pipeline, steps=[call("a")], schedules=schedules).definition())


def test_a_schedule_fires_in_its_zone_from_its_start_date_with_its_parameters(scheduler, committer):
    start = datetime(2099, 7, 1, 12, tzinfo=UTC)
    given = request(
        size="7", StartDate=start, ScheduleExpressionTimezone="Europe/Berlin", Description="Ours."
    )
    arn = scheduler.create_schedule(**given)["ScheduleArn"]
    described = scheduler.get_schedule(Name="nightly")
    assert described.items() >= (given | {"Arn": arn, "State": "ENABLED"}).items()

    due = from_datetime(start) + 12 * HOUR
    assert started_by(committer, due - 1) == []
    [first] = started_by(committer, due)
    assert first.scheduled_time == "2099-07-02T02:00:00+02:00"
    assert Executions(committer).parameters(first) == {"Size": 7}
    # As on AWS, the next one starts although the first has not ended.
    assert [it.is_queued for it in started_by(committer, due + DAY)] == [False, False]


def test_the_state_of_an_update_holds_also_over_a_pause_by_hand(scheduler, committer, clock):
    scheduler.create_schedule(**request(State="DISABLED"))
    assert started_by(committer, clock.now + DAY) == []
    Schedules(committer).resume("sales")
    scheduler.update_schedule(**request(State="DISABLED"))
    assert started_by(committer, clock.now + DAY) == []

    scheduler.update_schedule(**request())
    Schedules(committer).pause("sales")
    assert scheduler.get_schedule(Name="nightly")["State"] == "DISABLED"
    scheduler.update_schedule(**request())
    assert len(started_by(committer, clock.now + DAY)) == 1


def test_a_single_time_ignores_the_start_date(scheduler, committer, clock):
    at = f"at({to_datetime(clock.now + HOUR):%Y-%m-%dT%H:%M:%S})"
    later = to_datetime(clock.now + DAY)
    scheduler.create_schedule(**request(ScheduleExpression=at, StartDate=later))
    assert len(started_by(committer, clock.now + HOUR)) == 1


def test_a_create_is_repeated_only_with_its_own_token(scheduler):
    for _ in range(2):
        scheduler.create_schedule(**request(ClientToken="one"))
    for other in (request(ClientToken="two"), request(ClientToken="one", size="2")):
        with refused("ConflictException", "'sales' already has a schedule 'nightly'"):
            scheduler.create_schedule(**other)


def test_errors_have_the_classes_and_statuses_of_the_model(scheduler):
    scheduler.create_schedule(**request())
    with pytest.raises(scheduler.exceptions.ConflictException) as caught:
        scheduler.create_schedule(**request())
    assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 409
    scheduler.delete_schedule(Name="nightly")
    for operation, members in [
        (scheduler.get_schedule, {"Name": "nightly"}),
        (scheduler.delete_schedule, {"Name": "nightly"}),
        (scheduler.update_schedule, request()),
    ]:
        with pytest.raises(scheduler.exceptions.ResourceNotFoundException) as caught:
            operation(**members)
        assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 404


def test_no_call_takes_over_or_deletes_what_may_be_another_pipelines(scheduler, api, committer):
    declare(api, "ranker")
    before = Schedules(committer).all()
    for put in (scheduler.create_schedule, scheduler.update_schedule):
        with refused("ConflictException", "Pipeline 'ranker' already has"):
            put(**request())
    with refused("ConflictException", "part of the definition"):
        scheduler.update_schedule(**request(pipeline="ranker"))
    with refused("ConflictException", "part of the definition"):
        scheduler.delete_schedule(Name="nightly")
    assert scheduler.get_schedule(Name="nightly")["ScheduleExpression"] == "cron(0 3 * * *)"
    assert Schedules(committer).all() == before

    scheduler.create_schedule(**request("own"))
    with refused("ConflictException", "Pipeline 'sales' already has"):
        scheduler.update_schedule(**request("own", "stock"))
    declare(api, "scorer")
    for by_name in (scheduler.get_schedule, scheduler.delete_schedule):
        with refused("ValidationException", "ranker, scorer"):
            by_name(Name="nightly")


def test_a_deleted_pipeline_frees_its_schedules_names(scheduler, api, store):
    scheduler.create_schedule(**request(State="DISABLED"))
    api.delete_pipeline(PipelineName="sales")
    indexes = [keys.SCHEDULE_STATES, keys.schedule_owners("nightly")]
    assert store.backend.lowest(indexes) == [None, None]
    scheduler.create_schedule(**request(pipeline="stock"))


def test_what_callstep_does_not_do_and_bad_input_are_refused_by_name(scheduler):
    for members, words in [
        ({"EndDate": datetime(2099, 1, 1, tzinfo=UTC)}, "EndDate"),
        ({"FlexibleTimeWindow": {"Mode": "FLEXIBLE", "MaximumWindowInMinutes": 5}}, "Flexible"),
        ({"GroupName": "team"}, "GroupName"),
        ({"ActionAfterCompletion": "DELETE"}, "ActionAfterCompletion"),
        ({"KmsKeyArn": "arn:aws:kms:us-east-1:123456789012:key/k"}, "KmsKeyArn"),
        ({"target": {"Input": "{}", "RetryPolicy": {}}}, "Target.RetryPolicy, Target.Input"),
        ({"target": {"Arn": "arn:aws:sqs:us-east-1:123456789012:q"}}, "only pipelines"),
        ({"pipeline": "absent"}, "Target.Arn"),
        ({"size": "many"}, "Parameter 'Size'"),
        ({"size": "<aws.scheduler.scheduled-time>"}, "SCHEDULED_DATETIME"),
        ({"ScheduleExpression": "cron(61 2 * * ? *)"}, "minute"),
        ({"ScheduleExpression": "at(2001-01-01T00:00:00)"}, "never be due"),
        ({"ScheduleExpressionTimezone": "Europe/Berlim"}, "Europe/Berlin"),
        ({"StartDate": datetime(9999, 1, 1, tzinfo=UTC)}, "StartDate"),
        ({"name": "two words"}, "Name"),
    ]:
        with refused("ValidationException", words):
            scheduler.create_schedule(**request(**members))
    for by_group in (scheduler.get_schedule, scheduler.delete_schedule):
        with refused("ValidationException", "GroupName"):
            by_group(Name="nightly", GroupName="team")
    with refused("ValidationException", "GroupName"):
        scheduler.list_schedules(GroupName="team")
    with refused("UnknownOperationException", "no schedule groups"):
        scheduler.create_schedule_group(Name="team")
    assert scheduler.list_schedules()["Schedules"] == []


def test_a_listing_is_filtered_and_paged_by_name(scheduler):
    scheduler.create_schedule(**request("b-1", State="DISABLED"))
    scheduler.create_schedule(**request("b-2"))
    scheduler.create_schedule(**request("a", "stock"))
    assert column("Name", scheduler.list_schedules, MaxResults=2) == ["a", "b-1", "b-2"]
    assert column("Name", scheduler.list_schedules, NamePrefix="b", State="ENABLED") == ["b-2"]


@pytest.mark.parametrize("has_key", [False, True])
def test_embedded_mode_answers_the_scheduler_itself_and_fires(tmp_path, has_key):
    with running_stack([], tmp_path, guarded=has_key) as stack:
        create(boto3.client("sagemaker"))
        boto3.client("scheduler").create_schedule(**request(ScheduleExpression="rate(1 day)"))
        eventually(lambda: stack.committer.store.executions.count("sales") == 1)
        if has_key:
            with refused("UnrecognizedClientException"):
                sagemaker(os.environ["AWS_ENDPOINT_URL"], service="scheduler").list_schedules()


def test_keys_and_roles_hold_as_for_sagemaker(lone_committer):
    access = with_keys(**{role.value: role for role in Role})
    with serving(create_app(lone_committer, access), 0) as url:
        admin, reader, replier, wrong, unknown = (
            sagemaker(url, (id, f"{SECRET}-{secret}"), service="scheduler")
            for id, secret in [
                *((it, it) for it in ("admin", "read", "reply")),
                ("admin", ""),
                "xx",
            ]
        )
        create(sagemaker(url, ("admin", f"{SECRET}-admin")))
        admin.create_schedule(**request()), admin.create_schedule(**request("other"))
        assert column("Name", reader.list_schedules, MaxResults=1) == ["nightly", "other"]
        assert reader.get_schedule(Name="nightly", GroupName="default")["State"] == "ENABLED"
        with refused("ValidationException", "Name"):
            reader.get_schedule(Name="two wörds ☃")
        for client, code in [
            (reader, "AccessDeniedException"),
            (replier, "AccessDeniedException"),
            (wrong, "InvalidSignatureException"),
            (unknown, "UnrecognizedClientException"),
        ]:
            for operation, members in [
                (client.create_schedule, request("new")),
                (client.update_schedule, request()),
                (client.delete_schedule, {"Name": "nightly"}),
                *[(client.list_schedules, {})] * (client is not reader),
            ]:
                with refused(code):
                    operation(**members)
        admin.delete_schedule(Name="other")
    assert [it.name for it in Schedules(lone_committer).all()] == ["nightly"]
