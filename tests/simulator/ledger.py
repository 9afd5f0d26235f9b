"""The oracle's account of messages: what was sent, answered and deleted, and what is still owed."""

import attrs

from callstep.times import SECOND
from tests.simulator.views import last_moment, times_out_at

RECOVERY = 10 * SECOND
# A timeout waits, besides, until every worker has said how far it has read the reply queue.
TIMEOUT_RECOVERY = 15 * SECOND


@attrs.define(eq=False)
class Answer:
    """A reply as a handler gave it. A body that is no reply at all has no token."""

    token: str | None
    status: str
    outputs: dict
    sent_at: int
    # A timeout waits for a queued reply, except in the cases that `ReplyQueue` names.
    may_be_overtaken: bool = True


@attrs.define
class Attempt:
    """All that is known about one token."""

    execution: str
    name: str
    step: object
    number: int
    arguments: dict
    attempt: dict  # as last committed
    answers: list = attrs.Factory(list)
    sent: bool = False
    refused: bool = False
    called_off: bool = False
    told_to_stop: bool = False

    def __str__(self):
        return f"attempt {self.number} of {self.execution}/{self.name}"


class Ledger:
    def __init__(self, world):
        self._world = world
        self.attempts = {}
        self.dead_letters = set()
        self.parked = {}  # replies kept for an execution that is set aside: by row
        self._owed = {}

    def owe(self, what, subject, since, rule="promise 6", patience=RECOVERY):
        self._owed[what, subject] = since, patience, rule

    def paid(self, what, subject):
        self._owed.pop((what, subject), None)

    def check_progress(self, moment):
        """The clock is about to move to `moment`."""
        world = self._world
        if world.paused or moment <= world.calm_since + RECOVERY:
            return
        for (what, subject), (since, patience, rule) in self._owed.items():
            if moment > max(since, world.calm_since) + patience:
                about = self.attempts.get(subject, subject)
                world.fail(rule, f"{patience // SECOND} s without a fault, and {about} {what}")

    def owe_request(self, token):
        self.owe("is not sent", token, self._world.now, "promise 1")

    def request_sent(self, request, refused=False):
        require, known = self._world.require, self.attempts.get(request.token)
        require(known, "promise 4", f"a request of {request.step} left before its commit")
        named = request.execution_arn.rpartition("/")[2], request.step, request.attempt
        own = known.execution, known.name, known.number
        require(named == own, "promise 1", f"the token of {own} is in a request of {named}")
        if request.stopping:
            require(known.called_off or "outcome" in known.attempt, "stopping", "it has no cause")
            known.told_to_stop = True
            self.paid("is not told to stop", request.token)
            return
        if request.arguments != known.arguments:
            self._world.fail("values", f"{known} got {request.arguments}, not {known.arguments}")
        if refused:
            known.refused = True
        else:
            known.sent = True
            self.paid("is not sent", request.token)
            self._owe_stopping(known)

    def call_took_the_last_place(self, first):
        """A worker makes few Lambda calls at once, so later ones wait while their line moves."""
        if ("is not sent", first) not in self._owed:
            return
        requested_at = self.attempts[first].attempt["started_at"]
        for token, known in self.attempts.items():
            is_behind = known.step.kind == "Lambda" and known.attempt["started_at"] >= requested_at
            if is_behind and ("is not sent", token) in self._owed:
                self.owe_request(token)

    def request_failed(self, token):
        """A retry policy may take this for the attempt's failure."""
        if token in self.attempts:
            self.attempts[token].refused = True

    def call_off(self, known):
        if not known.called_off:
            known.called_off = True
            self._owe_stopping(known)

    def _owe_stopping(self, known):
        unaware = known.called_off and known.sent and not known.told_to_stop
        if unaware and known.step.kind == "Callback":
            self.owe("is not told to stop", known.attempt["token"], self._world.now, "stopping")

    def answered(self, token, status, outputs):
        answer = Answer(token, status, outputs, self._world.now)
        if token in self.attempts:
            self.attempts[token].answers.append(answer)
        return answer

    def acknowledged(self, answer, how, message_id=None):
        """The sender of this reply will not give it again, so it must have had its effect."""
        known = self.attempts.get(answer.token)
        if known is None:
            kept = message_id in self.dead_letters
            self._world.require(kept, "promise 3", f"an unusable reply was {how} and not kept")
            return
        attempt = known.attempt
        if any(
            (it["token"], it["status"]) == (answer.token, answer.status)
            for it in self.parked.values()
        ):
            return
        # Over HTTP a reply has no SentTimestamp, so it is as late as the call.
        arrived_at = answer.sent_at if message_id else self._world.now
        if "outcome" in attempt or arrived_at > last_moment(known.step, attempt):
            return
        if answer.status != "Heartbeat" or attempt.get("heard_at", 0) < answer.sent_at:
            self._world.fail("promise 3", f"'{answer.status}' for {known} was {how} uncommitted")

    def unparked(self, row):
        """A reply that was kept is gone, so it must have had its effect."""
        self.paid("is still parked", row)
        if (reply := self.parked.pop(row, None)) and reply["status"] != "Heartbeat":
            answer = Answer(reply["token"], reply["status"], {}, reply["sent_at"])
            self.acknowledged(answer, "unparked", row)

    def abandon(self, execution):
        """Forget what an execution is owed, now that it is deleted."""
        for token, known in self.attempts.items():
            if known.execution == execution:
                known.attempt = {"outcome": "Deleted"} | known.attempt
                known.told_to_stop = True
                self._owed = {key: it for key, it in self._owed.items() if key[1] != token}
        self._owed = {key: it for key, it in self._owed.items() if execution not in key[1]}

    def check_outcome(self, known, outputs):
        """An attempt has just ended. Something must have happened to it that ends it so."""
        attempt, require = known.attempt, self._world.require
        if accepted := attempt.get("accepted"):
            given = [
                answer.outputs
                for answer in known.answers
                if answer.status == accepted and answer.sent_at <= last_moment(known.step, attempt)
            ]
            require(given, "promise 2", f"{known} took a '{accepted}' that it never got in time")
            if attempt["outcome"] == "Succeeded":
                cast = [(str(each["n"]), each["list"]) for each in given]
                stored = repr(outputs["n"]), outputs["list"]
                require(stored in cast, "promise 2", f"{known} has {stored}, none of {cast}")
        elif attempt["outcome"] == "TimedOut":
            self._check_timeout(known)
        elif attempt["outcome"] == "Failed":
            require(known.refused, "promise 1", f"{known} failed, with no reply and no refusal")
        else:
            require(known.called_off, "promise 2", f"{known} ended, and nothing ended it")

    def _check_timeout(self, known):
        due = times_out_at(known.step, known.attempt)
        self._world.require(due <= self._world.now, "timeouts", f"{known} timed out early")
        heard_at = known.attempt.get("heard_at", 0)
        for answer in known.answers:
            if answer.may_be_overtaken or answer.sent_at >= due:
                continue
            heard = known.attempt | {"heard_at": max(heard_at, answer.sent_at)}
            if answer.status != "Heartbeat" or times_out_at(known.step, heard) > self._world.now:
                self._world.fail("timeouts", f"{known} timed out ahead of its '{answer.status}'")
