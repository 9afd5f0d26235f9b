"""Draws a state: its box in the graph, and its bars on the timeline."""

from collections import Counter
from collections.abc import Callable, Iterable

import attrs
from markupsafe import Markup

from callstep.drawing.outline import Box
from callstep.drawing.svg import Mark, Picture, draw_marked
from callstep.engine.records import ExecutionRecord, StepStatus
from callstep.engine.running_time import running_time
from callstep.phrases import counted
from callstep.times import spoken
from callstep.views.status import Label, StepView, label_of

# A box of many steps takes the first of these that any of them has.
_BY_URGENCY = (
    *("failed", "asking", "stopping", "executing", "starting"),
    *("stopped", "pending", "blocked", "succeeded", "skipped"),
)
_MOST_BARS = 20


@attrs.frozen
class Bar:
    status: str
    left: float  # in percent of the timeline
    width: float


def tally(steps: Iterable[StepView]) -> list[tuple[Label, int]]:
    counts = Counter(step.label for step in steps)
    return sorted(counts.items(), key=lambda each: _BY_URGENCY.index(each[0].status))


def step_mark(step: StepView, link: str) -> Mark:
    label, record, share = step.label, step.record, step.progress
    took = step.duration
    if record.loop:
        failed = record.loop.ended.get(StepStatus.FAILED)
        detail = f"{failed:,} failed" if failed else counted(record.loop.items, "item")
    elif share is not None:
        detail = f"{share:.0%}"
    elif record.cached_from:
        detail = ""
    elif step.planned.kind.branches and record.outputs:
        detail = str(record.outputs.get("Outcome")).lower()
    else:
        detail = " ".join(spoken(took).split()[:2]) if took and label.status != "asking" else ""
    caption = f"{label.word} · {detail}" if detail else label.word
    return Mark(label.status, caption, link, step.why, share)


def folded_mark(steps: list[StepView], link: str) -> Mark:
    counts = tally(steps)
    (label, count), settled = counts[0], sum(step.record.status.settled for step in steps)
    return Mark(
        label.status,
        f"{label.word} · {count:,} of {len(steps):,}",
        link,
        ", ".join(f"{each.word}: {number:,}" for each, number in counts),
        settled / len(steps) if 0 < settled < len(steps) else None,
    )


@attrs.frozen
class TimeAxis:
    """Places moments on a timeline, which leaves out the wait before each retry."""

    execution: ExecutionRecord
    start: int
    end: int

    @property
    def span(self) -> int:
        return self._since_start(self.end)

    @property
    def retries(self) -> list[float]:
        """Where the execution was retried, in percent."""
        return [
            round(self._percent(at), 2)
            for at, name, _ in self.execution.history
            if name == "retried" and self.start < at < self.end
        ]

    def bars(self, step: StepView) -> list[Bar]:
        """One for each attempt, or for the whole of a step that makes none."""
        record, status = step.record, step.label.status
        spells = [
            (
                label_of(each.outcome).status if each.outcome else status,
                each.started_at,
                each.ended_at,
            )
            for each in record.attempts[-_MOST_BARS:]
        ]
        if not spells and record.started_at:
            spells = [(status, record.started_at, record.ended_at)]
        found = []
        for name, began, ended in spells:
            left = self._percent(began)
            width = min(100, max(1.2, self._percent(ended or self.end) - left))
            found.append(Bar(name, round(max(0, min(100 - width, left)), 2), round(width, 2)))
        return found

    def _since_start(self, moment: int) -> int:
        return running_time(self.execution, moment) - running_time(self.execution, self.start)

    def _percent(self, moment: int) -> float:
        return 100 * self._since_start(moment) / max(1, self.span)


_SMALLEST_SCALE = 0.75  # below it the picture scrolls instead
_WIDEST_BESIDE_A_TABLE = 720


@attrs.frozen
class PageGraph:
    svg: Markup
    least_width: int
    wide: bool


def graph(picture: Picture, mark: Callable[[Box], Mark] = lambda _: Mark()) -> PageGraph:
    width, _ = picture.size
    svg = Markup(draw_marked(picture, mark))  # which escapes all text
    return PageGraph(svg, round(width * _SMALLEST_SCALE), width > _WIDEST_BESIDE_A_TABLE)
