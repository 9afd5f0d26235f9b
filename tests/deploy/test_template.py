import json
import logging
import sqlite3
import time
import urllib.request
from contextlib import closing
from fnmatch import fnmatchcase

import pytest

from callstep import Client, ExecutionFailed
from callstep.core.committer import LEASE
from callstep.core.current import open_configured
from callstep.core.executions import Executions
from callstep.messages import MAX_MESSAGE_BYTES
from callstep.settings import Settings
from callstep.store import open_store
from callstep.times import HOUR
from tests.deploy import everything
from tests.deploy.audit import HERE, Audit, serving
from tests.deploy.support import TEMPLATE, aws, callstep, deploy_stack, program, run, stop_within
from tests.support.processes import CALLSTEP, eventually


@pytest.fixture
def audit(monkeypatch):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with serving(audit := Audit()) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        yield audit
        urllib.request.urlopen(f"{endpoint}/moto-api/reset", data=b"").close()


def grants(policy_arn):
    """Each action of each statement, with the resources that it is allowed on."""
    version = aws("iam").get_policy_version(PolicyArn=policy_arn, VersionId="v1")
    return {
        (action, several(statement["Resource"]))
        for statement in version["PolicyVersion"]["Document"]["Statement"]
        for action in several(statement["Action"])
    }


def several(value):
    return (value,) if isinstance(value, str) else tuple(value)


def allows(grant, call):
    return grant[0] == call[0] and any(fnmatchcase(call[1], pattern) for pattern in grant[1])


def attributes(url):
    return aws("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]


def test_cfn_lint_finds_nothing():
    assert run(program("cfn-lint"), "--template", TEMPLATE) == ""


def test_queues_take_the_largest_message_and_set_none_aside_lightly(stack):
    requests, replies = attributes(stack["RequestQueueUrl"]), attributes(stack["ReplyQueueUrl"])
    for queue, dead in ((requests, "DeadRequestQueueArn"), (replies, "DeadReplyQueueArn")):
        assert int(queue["MaximumMessageSize"]) >= MAX_MESSAGE_BYTES
        assert json.loads(queue["RedrivePolicy"])["deadLetterTargetArn"] == stack[dead]
    assert json.loads(replies["RedrivePolicy"])["maxReceiveCount"] * LEASE > HOUR


def test_the_queue_for_functions_can_trigger_one_with_the_longest_timeout(stack):
    longest = aws("lambda").meta.service_model.shape_for("Timeout").metadata["max"]
    assert int(attributes(stack["FunctionRequestQueueUrl"])["VisibilityTimeout"]) >= longest
    for policy, action in (("Worker", "sqs:SendMessage"), ("Handler", "sqs:ReceiveMessage")):
        call = action, stack["FunctionRequestQueueArn"]
        assert any(allows(each, call) for each in grants(stack[f"{policy}PolicyArn"]))


def test_by_default_policies_reach_only_sqs_and_no_dead_letter_queue(stack):
    for action, resources in grants(stack["WorkerPolicyArn"]) | grants(stack["HandlerPolicyArn"]):
        assert action.startswith("sqs:")
        if action != "sqs:ListQueues":
            for dead in (stack["DeadRequestQueueArn"], stack["DeadReplyQueueArn"]):
                assert not allows((action, resources), (action, dead))


def test_only_workers_can_send_jobs_and_only_runners_can_take_them(stack):
    jobs = attributes(stack["JobQueueUrl"])["QueueArn"]

    def who_may(action):
        roles = ("Worker", "Handler", "JobRunner")
        policies = {role: grants(stack[f"{role}PolicyArn"]) for role in roles}
        return [role for role in roles if any(allows(it, (action, jobs)) for it in policies[role])]

    assert who_may("sqs:SendMessage") == ["Worker"]
    assert who_may("sqs:ReceiveMessage") == ["JobRunner"]


def test_policies_allow_every_call_of_a_real_run_and_no_other_action(audit, spawn, tmp_path):
    alerts = aws("sqs").create_queue(QueueName="alerts")["QueueUrl"]
    bus = aws("events").create_event_bus(Name="alerts")["EventBusArn"]
    receivers = {"EventQueueArn": attributes(alerts)["QueueArn"], "EventBusArn": bus}
    stack = deploy_stack(ArtifactBucket="ml-artifacts", FunctionPrefix="ml-", **receivers)
    aws("s3").create_bucket(Bucket="ml-artifacts")
    store = tmp_path / "store.db"
    as_worker = {
        "AWS_ACCESS_KEY_ID": "worker",
        "CALLSTEP_STORE_URL": f"sqlite:///{store}",
        "CALLSTEP_REPLY_QUEUE_URL": stack["ReplyQueueUrl"],
        "CALLSTEP_EVENTS_URL": f"{alerts} {bus}",
        "CALLSTEP_ARTIFACT_ROOT": "s3://ml-artifacts/runs",
    }
    # The worker removes this as it starts, since no execution has it.
    with closing(open_store(as_worker["CALLSTEP_STORE_URL"])) as opened:
        orphan = f"runs/.callstep-messages/{opened.id}/deleted/a.json"
    aws("s3").put_object(Bucket="ml-artifacts", Key=orphan, Body=b"{}")
    as_handler = {
        "AWS_ACCESS_KEY_ID": "handler",
        "CALLSTEP_ARTIFACT_ROOT": "s3://ml-artifacts/runs",
    }
    worker = spawn(*CALLSTEP, "worker", env=as_worker)
    handler = spawn(*CALLSTEP, "handle", everything.__file__, "--drain-timeout=0", env=as_handler)
    worker.await_log("Working on")
    client = Client(as_worker["CALLSTEP_STORE_URL"])
    for pipeline in (everything.whole, everything.large, everything.wide, everything.long):
        client.upsert(pipeline)

    def await_call(key_id, action, queue):
        wanted = action, [f"arn:aws:sqs:{HERE}:{queue}"]
        eventually(lambda: any(allows(wanted, call) for call in audit.calls(key_id)), what=wanted)

    client.start(everything.whole).wait(timeout=120)
    client.start(everything.whole).wait(timeout=120)  # This one checks its cached artifact.
    client.start(everything.wide).wait(timeout=120)
    with pytest.raises(ExecutionFailed, match="InvalidPart"):
        client.start(everything.large).wait(timeout=120)

    stopped, cut_short = client.start(everything.long), client.start(everything.long)
    handler.await_log("Running.", 2)
    operations = Executions(open_configured(Settings(store_url=as_worker["CALLSTEP_STORE_URL"])))
    eventually(lambda: operations.read(stopped.id, None)[1]["linger"].open_attempt.control_queue)
    stopped.stop()
    await_call("handler", "sqs:DeleteMessage", "callstep-control-*")
    eventually(lambda: stopped.status == "Stopped")

    # A reply whose commit has to wait is kept hidden. A worker that cannot report stops receiving
    # after two seconds, so this may take several tries.
    sqs = aws("sqs")

    def hides_a_reply():
        with closing(sqlite3.connect(store, timeout=60)) as database:
            database.execute("BEGIN IMMEDIATE")
            sqs.send_message(QueueUrl=stack["ReplyQueueUrl"], MessageBody="no reply")
            time.sleep(4)
        time.sleep(1)
        wanted = "sqs:ChangeMessageVisibility", [f"arn:aws:sqs:{HERE}:ml-replies"]
        return any(allows(wanted, call) for call in audit.calls("worker"))

    eventually(hides_a_reply)
    eventually(lambda: "dead letter" in callstep("doctor", env=as_worker))
    stop_within(60, handler, worker)
    assert cut_short.status == "Executing"

    for role in ("Worker", "Handler"):
        granted, calls = grants(stack[f"{role}PolicyArn"]), audit.calls(role.lower())
        refused = {call for call in calls if not any(allows(each, call) for each in granted)}
        unused = {each for each in granted if not any(allows(each, call) for call in calls)}
        assert (role, refused, unused) == (role, set(), set())
