"""The stand-in for SQS. moto is too slow to measure anything against."""

import json
import urllib.request
from collections import Counter
from contextlib import contextmanager
from urllib.parse import urlencode

import boto3

from tests.support.processes import Process, eventually, free_port

from . import installing


class Fauxqs(Process):
    def __init__(self, folder):
        self.port, node = free_port(), installing.program("node", "to run fauxqs")
        self.url = f"http://127.0.0.1:{self.port}"
        self.sqs = boto3.session.Session().client("sqs", endpoint_url=self.url)
        command = [node, installing.HERE / "fauxqs.mjs", installing.fauxqs(), self.port]
        super().__init__(command, folder / "fauxqs.log")

    def queue(self, name):
        return self.sqs.create_queue(QueueName=name)["QueueUrl"]

    def calls(self):
        return Counter(self._get("/_bench/calls"))

    def counted(self, run):
        """Give the Sample that `run` gives, with the calls that it took."""
        before, sample = self.calls(), run()
        # Deletes may lag behind the end of the execution, and they are paid for too.
        for queue in ("requests", "replies"):
            eventually(lambda queue=queue: not self.depths()[queue], what=f"no more {queue}")
        sample.calls = self.calls() - before
        return sample

    def depths(self):
        """How many messages each queue holds, received or not."""
        return {
            queue["name"]: queue["approximateMessageCount"] + queue["approximateInflightCount"]
            for queue in self._get("/_fauxqs/queues")
        }

    @contextmanager
    def troubled(self, **trouble):
        """Make calls take `milliseconds`, be `throttled` or give `partial` batches.

        That is every call, or those to one `queue`.
        """
        self._set_trouble(**trouble)
        try:
            yield
        finally:
            self._set_trouble()

    def _set_trouble(self, **trouble):
        self._get("/_bench/trouble?" + urlencode({"json": json.dumps(trouble)}))

    def _get(self, path):
        with urllib.request.urlopen(self.url + path, timeout=60) as answer:
            return json.load(answer)
