"""How many signed replies `callstep serve` commits in a second, with a worker running beside it."""

import asyncio
import json
import os
import re
import secrets
from contextlib import closing
from functools import partial

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.processes import CALLSTEP, eventually, free_port, is_listening

from .measuring import DEADLINE_SECONDS, interleaved, timed
from .on_callstep import Callstep
from .profiles import profiled
from .workloads import Workload, WrongResult

FEW_CONNECTIONS, MANY_CONNECTIONS = 8, 32
_LENGTH = re.compile(rb"(?i)content-length: (\d+)")
_HEADERS = {
    "Content-Type": "application/x-amz-json-1.1",
    "X-Amz-Target": "SageMaker.SendPipelineExecutionStepSuccess",
}


def http_replies(report, plan):
    """Each round answers one step of every execution. The worker sends the requests that follow."""
    rounds = 2 * (1 + plan.slow_repeats) + bool(plan.profiles)
    workload = Workload("http", "chain", rounds, plan.http_replies)
    key, port = Credentials("bench", secrets.token_hex(20)), free_port()

    def answer_all(connections):
        # Signed beforehand, since a boto3 client would take the cores that the server needs.
        replies = [_signed(each, key, port) for each in _receive(callstep, workload.executions)]
        with timed(len(replies), callstep.processes) as sample:
            asyncio.run(_post_all(port, iter(replies), connections))
        return sample

    with Callstep(handlers=False) as callstep:
        keys = callstep.folder / "keys.toml"
        keys.write_text(f'[keys.{key.access_key}]\nsecret = "{key.secret_key}"\nrole = "reply"\n')
        keys.chmod(0o600)
        command = [*CALLSTEP, "serve", "--port", port, "--keys-file", keys]
        callstep.spawn("server", command, callstep.env)
        eventually(lambda: is_listening(port), what="the server to listen")
        executions = callstep.start(workload)
        counts = FEW_CONNECTIONS, MANY_CONNECTIONS
        series = interleaved({n: partial(answer_all, n) for n in counts}, plan.slow_repeats)
        if plan.profiles:
            with profiled(report, plan, "http", callstep):
                answer_all(MANY_CONNECTIONS)
        callstep.finish(executions)
        callstep.check(workload, executions)
    for count in counts:
        report.timing("HTTP replies", f"Callstep, {count} connections", series[count])
        what = f"Signed replies through `callstep serve`, on {count} connections"
        if count == MANY_CONNECTIONS:
            report.at_least(what, series[count].rate, 1000, " a second")
        else:
            report.figure(what, f"{series[count].rate:,.0f} a second")


def _receive(callstep, count):
    sqs, queue, requests = callstep.fauxqs.sqs, callstep.requests, {}

    def received_all():
        answer = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, WaitTimeSeconds=1)
        if messages := answer.get("Messages"):
            receipts = [
                {"Id": m["MessageId"], "ReceiptHandle": m["ReceiptHandle"]} for m in messages
            ]
            sqs.delete_message_batch(QueueUrl=queue, Entries=receipts)
            bodies = [json.loads(message["Body"]) for message in messages]
            requests.update((body["token"], body) for body in bodies)
        return len(requests) >= count

    eventually(received_all, DEADLINE_SECONDS, f"{count} requests")
    return requests.values()


def _signed(request, key, port):
    output = {"Name": "value", "Value": str(request["arguments"]["value"] + 1)}
    body = json.dumps({"CallbackToken": request["token"], "OutputParameters": [output]}).encode()
    reply = AWSRequest("POST", f"http://127.0.0.1:{port}/", _HEADERS, body)
    SigV4Auth(key, "sagemaker", os.environ["AWS_DEFAULT_REGION"]).add_auth(reply)
    headers = {"Host": f"127.0.0.1:{port}", "Content-Length": len(body), **reply.headers}
    lines = ["POST / HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode() + body


async def _post_all(port, replies, connections):
    """Each connection sends a reply, and waits for the answer before it sends another."""

    async def post():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            for reply in replies:
                writer.write(reply)
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(_LENGTH.search(head)[1]))
                if not head.startswith(b"HTTP/1.1 200 "):
                    raise WrongResult(f"A reply was answered with {head + body}")

    async with asyncio.timeout(DEADLINE_SECONDS):
        await asyncio.gather(*(post() for _ in range(connections)))
