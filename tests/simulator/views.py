"""An execution as it was committed, in plain JSON, and the protocol's rules about it, restated."""

import attrs

from callstep.times import DAY, SECOND

RAN = {"Succeeded", "Failed", "Stopped"}
SETTLED = RAN | {"Skipped", "Blocked"}
_SATISFIED_BY = {
    "Completed": {"Succeeded"},
    "Failed": {"Failed"},
    "Stopped": {"Stopped"},
    "Any": RAN,
    "CompletedOrSkipped": {"Succeeded", "Skipped"},
    "Always": SETTLED,
}


@attrs.frozen
class View:
    """The store leaves out a field that has its default."""

    graph: object
    parameter: int
    head: dict = attrs.Factory(dict)
    steps: dict = attrs.Factory(dict)
    stopped_late: bool = False  # whether a stop came after the main steps had settled

    @property
    def state(self):
        return self.head.get("status", "Executing")

    @property
    def ended(self):
        return self.state not in ("Executing", "Stopping")

    @property
    def halted(self):
        return any(self.status(step, None) == "Failed" for step in self.graph.top_level("Fail"))

    def record(self, step, index):
        return self.steps.get(f"{step.name}-{index}" if step.loop else step.name, {})

    def status(self, step, index):
        return self.record(step, index).get("status", "Pending")

    def failed_items(self, loop):
        items = range(self.record(loop, None)["loop"]["items"])
        return {at for at in items for child in loop.body if self.status(child, at) == "Failed"}

    def is_ready(self, step, index):
        if step.on_failure and self.head.get("ending") != "Failed":
            return False
        if step.loop and not self.is_ready(step.loop, None):
            return False
        if step.branch:
            name, outcome = step.branch
            if self.steps.get(name, {}).get("outputs") != {"Outcome": outcome}:
                return False
        return all(
            self.status(self.graph.steps[name], index) in _SATISFIED_BY[trigger]
            for name, trigger in step.dependencies
        )

    def is_repeated(self, name):
        """Whether a retry runs the step again. A ForEach that is kept keeps its failed children."""
        step, index = self.graph.locate(name)
        if step.on_failure or (step.loop and self.is_outdated(step.loop.name)):
            return True
        if step.loop and self.status(step.loop, None) == "Succeeded":
            return False
        return self.status(step, index) not in ("Succeeded", "Skipped") or self.is_outdated(name)

    def is_outdated(self, name):
        """Whether a retry must repeat the step, since something that it depends on runs again."""
        step, index = self.graph.locate(name)
        above = [other for other, _ in step.dependencies] + list((step.branch or ())[:1])
        return (step.loop is not None and self.is_outdated(step.loop.name)) or any(
            self.status(self.graph.steps[other], index) in ("Failed", "Stopped", "Blocked")
            or self.is_outdated(other if index is None else f"{other}-{index}")
            for other in above
        )

    def open_attempts(self):
        return [name for name, record in self.steps.items() if has_open_attempt(record)]


def has_open_attempt(record):
    return "attempts" in record and "outcome" not in record["attempts"][-1]


def last_moment(step, attempt):
    """After this, a reply is late."""
    seconds = step.timeouts.get("Timeout")
    return attempt["started_at"] + (seconds * SECOND if seconds else 28 * DAY)


def times_out_at(step, attempt):
    key = "HeartbeatTimeout" if "heard_at" in attempt else "StartTimeout"
    if key not in step.timeouts:
        return last_moment(step, attempt)
    since = attempt.get("heard_at", attempt["started_at"])
    return min(since + step.timeouts[key] * SECOND, last_moment(step, attempt))
