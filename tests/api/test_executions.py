import json
import re
from functools import partial

import pytest

from callstep.api import calls, endpoint
from callstep.store import executions as stored
from callstep.times import SECOND, to_datetime
from tests.api.support import (
    callback,
    column,
    create,
    definition,
    pages,
    refused,
    sagemaker,
    start,
    status,
    steps,
    succeed,
    token,
)

ARN = "PipelineExecutionArn"


def listed(api, **request):
    return column(ARN, api.list_pipeline_executions, PipelineName="sales", **request)


def test_repeated_start_gives_the_first_execution(api):
    create(api)
    arn = start(api, ClientRequestToken="t" * 32)
    assert re.fullmatch(r".*:pipeline/sales/execution/[a-z0-9]{12}", arn)
    assert start(api, ClientRequestToken="t" * 32) == arn
    assert listed(api) == [arn]


def test_parameters_are_cast_and_listed_with_their_defaults(api):
    parameters = [
        {"Name": "Rows", "Type": "Integer"},
        {"Name": "Dry", "Type": "Boolean", "DefaultValue": False},
    ]
    create(api, text=definition(parameters=parameters))

    def rows(*values):
        return start(api, PipelineParameters=[{"Name": "Rows", "Value": it} for it in values])

    request = {ARN: rows("7.0"), "MaxResults": 1}
    assert list(pages(api.list_pipeline_parameters_for_execution, **request)) == [
        [{"Name": "Rows", "Value": "7"}],
        [{"Name": "Dry", "Value": "false"}],
    ]
    with refused("ValidationException", "Rows"):
        rows("many")
    with refused("ValidationException", "two values"):
        rows("1", "2")


def test_a_json_parameter_travels_as_its_text(api):
    depths = "[2, 6]"
    document = json.loads(definition()) | {"Parameters": [{"Name": "Depths", "Type": "Json"}]}
    create(api, text=json.dumps(document))
    arn = start(api, PipelineParameters=[{"Name": "Depths", "Value": depths}])
    listed = api.list_pipeline_parameters_for_execution(PipelineExecutionArn=arn)
    assert listed["PipelineParameters"] == [{"Name": "Depths", "Value": depths}]
    with refused("ValidationException", "must be a list or an object"):
        start(api, PipelineParameters=[{"Name": "Depths", "Value": "7"}])


def test_update_changes_only_what_it_names(api):
    create(api)
    arn = start(api, PipelineExecutionDisplayName="nightly", PipelineExecutionDescription="old")
    api.update_pipeline_execution(
        PipelineExecutionArn=arn,
        PipelineExecutionDescription="new",
        ParallelismConfiguration={"MaxParallelExecutionSteps": 2},
    )
    described = api.describe_pipeline_execution(PipelineExecutionArn=arn)
    assert described["PipelineExecutionDisplayName"] == "nightly"
    assert described["PipelineExecutionDescription"] == "new"
    assert described["ParallelismConfiguration"] == {"MaxParallelExecutionSteps": 2}


def test_arn_of_another_pipeline_finds_nothing(api):
    create(api)
    arn = start(api)
    for wrong in (arn.replace("/sales/", "/other/"), arn[:-1], arn + "\ud800"):
        with refused("ResourceNotFound"):
            api.stop_pipeline_execution(PipelineExecutionArn=wrong)
    assert status(api, arn) == "Executing"


def test_repeated_stop_and_retry_act_once(api):
    create(api)
    once = {ARN: start(api), "ClientRequestToken": "t" * 32}
    first = token(api, once[ARN])
    api.stop_pipeline_execution(**once)
    assert status(api, once[ARN]) == "Stopped"
    with refused("ConflictException", "already ended"):
        api.stop_pipeline_execution(PipelineExecutionArn=once[ARN])
    for _ in range(2):
        api.retry_pipeline_execution(**once)
        api.stop_pipeline_execution(**once)
    assert status(api, once[ARN]) == "Executing"
    assert steps(api, once[ARN])["count"]["AttemptCount"] == 2
    assert token(api, once[ARN]) != first


def test_selective_execution_names_its_source(api):
    reads = {"rows": {"Get": "Steps.count.OutputParameters['rows']"}}
    text = definition(callback("count", {"rows": "Integer"}), callback("report", arguments=reads))
    create(api, text=text)
    source = start(api)
    succeed(api, token(api, source), rows="3")
    config = {"SourcePipelineExecutionArn": source, "SelectedSteps": [{"StepName": "report"}]}
    arn = start(api, SelectiveExecutionConfig=config)
    described = api.describe_pipeline_execution(PipelineExecutionArn=arn)
    assert described["SelectiveExecutionConfig"] == config
    copied = steps(api, arn)["count"]["SelectiveExecutionResult"]
    assert copied == {"SourcePipelineExecutionArn": source}


def test_reply_may_be_repeated_but_not_contradicted(api):
    create(api)
    arn = start(api)
    live = token(api, arn)
    assert [succeed(api, live, rows=rows)[ARN] for rows in ("1", "2")] == [arn, arn]
    with refused("ConflictException"):
        api.send_pipeline_execution_step_failure(CallbackToken=live)
    with refused("ResourceNotFound"):
        succeed(api, "0123456789")
    metadata = steps(api, arn)["count"]["Metadata"]["Callback"]
    assert metadata["OutputParameters"] == [{"Name": "rows", "Value": "1"}]
    assert "CallbackToken" not in metadata


def test_reply_after_a_stop_is_answered_and_changes_nothing(api):
    create(api)
    arn = start(api)
    live = token(api, arn)
    api.stop_pipeline_execution(PipelineExecutionArn=arn)
    api.send_pipeline_execution_step_failure(CallbackToken=live)
    assert status(api, arn) == "Stopped"


def test_failed_cast_is_answered_and_fails_the_step(api):
    create(api)
    arn = start(api)
    succeed(api, token(api, arn), rows="many")
    assert "'rows'" in steps(api, arn)["count"]["FailureReason"]


def test_long_reason_is_taken_and_cut_to_each_response(api):
    create(api)
    arn = start(api)
    api.send_pipeline_execution_step_failure(
        CallbackToken=token(api, arn), FailureReason="x" * 5000
    )
    assert steps(api, arn)["count"]["FailureReason"] == "x" * 1023 + "…"
    assert "xxx" in api.describe_pipeline_execution(PipelineExecutionArn=arn)["FailureReason"]
    assert listed(api) == [arn]


def test_limits_on_replies_are_sagemakers_only_when_strict(serve):
    api, strict = sagemaker(serve(), check_responses=False), sagemaker(serve(strict_aws=True))
    many = {f"out{number}": "String" for number in range(51)}
    create(api, text=definition(callback("count", many)))
    arn = start(api)
    live = token(api, arn)
    with refused("ValidationException", "51 entries", "limit of 50"):
        succeed(strict, live, **many)
    with refused("ValidationException", "OutputParameters[0].Value", "1,024"):
        succeed(strict, live, out0="x" * 1025)
    with refused("ValidationException", "FailureReason", "256"):
        strict.send_pipeline_execution_step_failure(CallbackToken=live, FailureReason="x" * 257)
    with refused("ValidationException", "artifact"):
        succeed(api, live, out0="x" * 2**20)
    succeed(api, live, **dict.fromkeys(many, "x" * 2000))
    outputs = steps(api, arn)["count"]["Metadata"]["Callback"]["OutputParameters"]
    assert outputs == [{"Name": name, "Value": "x" * 2000} for name in many]


def test_executions_are_sorted_and_filtered(api, clock):
    create(api, PipelineVersionAliases=["old"])
    api.update_pipeline(PipelineName="sales", PipelineDefinition=definition())
    began, arns = clock.now, []
    for number in range(5):
        arns.append(start(api, PipelineVersionId=1 + number % 2))
        clock.now += SECOND
    assert listed(api, MaxResults=2) == arns[::-1]
    assert listed(api, MaxResults=2, SortOrder="Ascending") == arns
    assert listed(api, MaxResults=2, SortBy=ARN, SortOrder="Ascending") == sorted(arns)
    assert listed(api, MaxResults=1, PipelineVersionAlias="old") == arns[::-2]
    between = {"CreatedAfter": to_datetime(began), "CreatedBefore": to_datetime(began + 3000)}
    assert listed(api, **between) == [arns[2], arns[1]]
    assert listed(api, **between, SortBy=ARN) == sorted(arns[1:3], reverse=True)


def test_executions_that_start_between_pages_disturb_no_listing(api, clock):
    create(api)
    arns, seen = [start(api) for _ in range(9)], []
    for page in pages(api.list_pipeline_executions, PipelineName="sales", MaxResults=2):
        seen += [summary[ARN] for summary in page]
        clock.now += 1
        start(api)
    assert seen == sorted(arns, reverse=True)


@pytest.mark.parametrize("sort_by", ["CreationTime", ARN])
def test_page_of_executions_reads_little_more_than_its_own(api, monkeypatch, sort_by):
    create(api)
    for _ in range(20):
        start(api)
    read, decode = [], stored.decode_execution
    monkeypatch.setattr(
        stored, "decode_execution", lambda *given, **how: read.append(1) or decode(*given, **how)
    )
    api.list_pipeline_executions(PipelineName="sales", MaxResults=3, SortBy=sort_by)
    assert len(read) in (4, 5)


def test_rare_filter_gives_short_pages_and_still_finds_all(api, clock, monkeypatch):
    monkeypatch.setattr(endpoint, "Call", partial(calls.Call, most_examined=2))
    create(api, PipelineVersionAliases=["old"])
    old = start(api)
    api.update_pipeline(PipelineName="sales", PipelineDefinition=definition())
    clock.now += 1
    for _ in range(4):
        start(api)
    request = {"PipelineName": "sales", "PipelineVersionAlias": "old"}
    found = [[row[ARN] for row in page] for page in pages(api.list_pipeline_executions, **request)]
    assert found == [[], [], [old]]


def test_next_token_of_another_listing_is_refused(api):
    for name in ("sales", "other"):
        create(api, name)
    for _ in range(2):
        start(api)
    given = api.list_pipeline_executions(PipelineName="sales", MaxResults=1)["NextToken"]
    for change in (
        {"PipelineName": "other"},
        {"SortOrder": "Ascending"},
        {"NextToken": given[:-6]},
        {"NextToken": "é"},
    ):
        with refused("ValidationException", "NextToken"):
            api.list_pipeline_executions(**{"PipelineName": "sales", "NextToken": given} | change)
