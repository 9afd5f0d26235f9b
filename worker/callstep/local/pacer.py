"""Keeps moto's queues short, since it walks a whole queue for each call."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence

import attrs
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.sqs.models import sqs_backends

from callstep.aws.sqs import Outgoing, Queue
from callstep.errors import CallstepError
from callstep.messages import Request

MOST_UNREAD = 50
_POLL_SECONDS = 0.025


@attrs.frozen
class Pacer:
    """Requests beyond `MOST_UNREAD` stay in the outbox until a handler makes room."""

    region: str
    ended: threading.Event = attrs.Factory(threading.Event)
    _turns: defaultdict[str, threading.Lock] = attrs.Factory(lambda: defaultdict(threading.Lock))

    def queue(self, url: str) -> Queue:
        return _PacedQueue(url, pacer=self)

    def take_back(self, name: str, token: str) -> bool:
        """Remove a request that nobody has received, with its `Stopping`. False if too late."""
        if (queue := sqs_backends[DEFAULT_ACCOUNT_ID][self.region].queues.get(name)) is None:
            return False
        with queue._messages_lock:
            ours = [each for each in queue._messages if token in each.body]
            unread = not any(each.approximate_receive_count for each in ours)
            if not unread or all(Request.parse(each.body).stopping for each in ours):
                return False
            queue._messages = [each for each in queue._messages if each not in ours]
            return True

    def when_short(
        self, name: str, send: Callable[[], list[CallstepError | None]]
    ) -> list[CallstepError | None] | None:
        """None if the stack ends first."""
        queues = sqs_backends[DEFAULT_ACCOUNT_ID][self.region].queues
        with self._turns[name]:
            while (queue := queues.get(name)) and len(queue.messages) >= MOST_UNREAD:
                if self.ended.wait(_POLL_SECONDS):
                    break
            return None if self.ended.is_set() else send()


@attrs.frozen
class _PacedQueue(Queue):
    _pacer: Pacer = attrs.field(kw_only=True)

    def send(self, messages: Sequence[Outgoing]) -> list[CallstepError | None]:
        sent = self._pacer.when_short(self.name, lambda: Queue.send(self, messages))
        # What the mock never got is as lost as what it did, and the next stack sends both again.
        return sent or [None] * len(messages)
