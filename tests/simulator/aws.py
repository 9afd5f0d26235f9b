"""SQS, Lambda and S3 at their worst."""

from itertools import count

import attrs

from callstep.aws.clients import Refused
from callstep.aws.sqs import BATCH, Received
from callstep.errors import Unreachable
from callstep.messages import Request
from callstep.times import SECOND
from tests.simulator.graphs import MISSING_QUEUE, NoObject, stored_object
from tests.simulator.ledger import Answer

REPLY_QUEUE = "https://sqs.us-east-1.amazonaws.invalid/123456789012/replies"
_LONGEST_SILENCE = 2 * SECOND


@attrs.define(eq=False)
class _Message:
    received: Received
    answer: Answer
    visible_at: int = 0
    was_lost: bool = False  # whether a worker has received it and not learnt that


class ReplyQueue:
    """Workers may not know of a reply that the queue holds back, whose receive was lost before, or
    that a long silent worker has received. A timeout may overtake these alone.
    """

    def __init__(self, world, ledger):
        self._world, self._ledger = world, ledger
        self._messages = {}  # by receipt
        self._numbers = count(1)

    def put(self, body, answer):
        world = self._world
        for _ in range(1 + world.strikes("message doubled", "queue")):
            id = f"m{next(self._numbers)}"
            delay = world.span(0.5, 10) if world.strikes("message delayed", "queue") else 0
            answer.may_be_overtaken &= bool(delay)
            self._show(_Message(Received(id, id, body, None, world.now), answer), delay)
            world.log("handler", f"sends {id}: {body}")

    def next_visible_at(self):
        return min((message.visible_at for message in self._messages.values()), default=None)

    def receive(self, who, hidden_for, unannounced):
        world = self._world
        visible = [each for each in self._messages.values() if each.visible_at <= world.now]
        if len(visible) > 1 and world.strikes("messages reordered", who):
            visible = world.random.sample(visible, world.random.randint(1, len(visible)))
        for message in (batch := visible[:BATCH]):
            message.visible_at = world.now + hidden_for
            message.answer.may_be_overtaken |= unannounced or message.was_lost
            world.log(who, f"receives {message.received.id}")
        return [message.received for message in batch]

    def lose(self, messages):
        for each in messages:
            self._messages[each.receipt].was_lost = True

    def delete(self, who, receipt):
        if (message := self._messages.pop(receipt, None)) is None:
            return
        world = self._world
        world.log(who, f"deletes {receipt}")
        self._ledger.acknowledged(message.answer, "deleted", receipt)
        self._ledger.paid("is still in the reply queue", receipt)
        if world.strikes("deleted message came back", "queue"):
            self._show(message, world.span(0, 15))

    def hide(self, receipt, span):
        if message := self._messages.get(receipt):
            message.visible_at = self._world.now + span

    def _show(self, message, delay):
        message.visible_at = self._world.now + delay
        self._messages[message.received.receipt] = message
        self._ledger.owe("is still in the reply queue", message.received.id, message.visible_at)


class Aws:
    """One process's calls."""

    def __init__(self, process):
        self._process, self._world, self._name = process, process.world, process.name
        simulation = process.simulation
        self._replies, self._handlers = simulation.replies, simulation.handlers
        self._ledger = simulation.ledger

    def receive(self, hidden_for):
        self.reach()
        unannounced = self._world.now - self._process.reported_at > _LONGEST_SILENCE
        messages = self._replies.receive(self._name, hidden_for, unannounced)
        if messages and self._world.strikes("receive answer lost", self._name):
            self._replies.lose(messages)
            raise Unreachable("The connection broke.")
        return messages

    def delete(self, receipt):
        if self._fails("delete failed in a batch"):
            return Unreachable("SQS answered InternalError.")
        return self._replies.delete(self._name, receipt)

    def hide(self, receipt, span):
        if self._fails("delete failed in a batch"):
            return Unreachable("SQS answered InternalError.")
        return self._replies.hide(receipt, span)

    def queue(self, url):
        return _Queue(self, url)

    def send(self, url, message):
        """Gives the entry's error, or None."""
        request = Request.parse(message.body, message.attribute)
        error = Unreachable("SQS answered InternalError.")
        if url == MISSING_QUEUE:
            self._process.between_effects()
            self._ledger.request_sent(request, refused=True)
            return Refused("The queue does not exist.", "QueueDoesNotExist")
        if self._fails("send failed in a batch"):
            self._ledger.request_failed(request.token)
            return error
        self._world.log(self._name, f"sends {request.status} {request.token} {request.arguments}")
        self._ledger.request_sent(request)
        self._handlers.deliver(request)
        if self._world.strikes("send answer lost", self._name):
            self._ledger.request_failed(request.token)
            return error
        return None

    def invoke(self, delivery):
        request = delivery.request
        if self._fails("send failed in a batch"):
            self._ledger.request_failed(request.token)
            raise Unreachable("Lambda answered ServiceException.")
        self._world.log(self._name, f"invokes {request.token} {request.arguments}")
        if self._process.makes_all_the_calls_it_can:
            self._ledger.call_took_the_last_place(request.token)
        self._ledger.request_sent(request)
        return self._handlers.run_function(request)

    def read_json(self, uri):
        self.reach()
        try:
            return stored_object(int(uri.rpartition("/")[2]))
        except NoObject:
            raise Refused(f"There is no {uri}.", "NoSuchKey") from None

    def artifact_exists(self, uri):
        self.reach()
        return self._world.chance(0.7)

    def _fails(self, fault):
        self._process.between_effects()
        return self._world.meets("AWS outage", self._name) or self._world.strikes(fault, self._name)

    def reach(self):
        self._process.between_effects()
        if self._world.meets("AWS outage", self._name):
            raise Unreachable("AWS is down.")


@attrs.frozen
class _Queue:
    aws: Aws
    url: str

    def send(self, messages):
        return [self.aws.send(self.url, message) for message in messages]

    def receive(self, most, wait_seconds, visibility_seconds):
        return self.aws.receive(visibility_seconds * SECOND)

    def tags(self):
        self.aws.reach()
        return {}

    def tag(self, key, value):
        pass

    def delete(self, receipts):
        return [self.aws.delete(receipt) for receipt in receipts]

    def hide(self, receipts, seconds):
        return [self.aws.hide(receipt, seconds * SECOND) for receipt in receipts]
