"""The two charts on a pipeline's page, each with a sentence that stands for it."""

from collections.abc import Callable, Sequence

import attrs
from markupsafe import Markup

from callstep.drawing.chart import ChartPoint, draw_durations, draw_values
from callstep.engine.records import ExecutionRecord
from callstep.engine.running_time import running_time
from callstep.phrases import counted, shortened
from callstep.times import spoken, to_datetime
from callstep.views.status import label_of
from callstep.views.trends import Trend
from callstep.web.site import link
from callstep.web.templates_env import figure, on_the_clock, with_offset


@attrs.frozen
class Chart:
    svg: Markup
    summary: str


@attrs.frozen
class Charts:
    trend: Trend
    durations: Chart
    values: Chart | None  # None if no execution has the chosen number


def charts_of(trend: Trend) -> Charts | None:
    if not trend.executions:
        return None
    spans = [running_time(each, each.ended_at or 0) for each in trend.executions]
    durations = _chart(trend, "Duration", spans, lambda span: spoken(int(span)), draw_durations)
    if all(value is None for value in trend.values):
        return Charts(trend, durations, None)
    return Charts(
        trend, durations, _chart(trend, str(trend.chosen), trend.values, figure, draw_values)
    )


def _chart(
    trend: Trend,
    subject: str,
    values: Sequence[float | None],
    spell: Callable[[float], str],
    draw: Callable[[list[ChartPoint], str], str],
) -> Chart:
    known = [value for value in values if value is not None]
    summary = f"Latest {spell(known[-1])}, lowest {spell(min(known))}, highest {spell(max(known))}."
    points = [
        _point(each, value, "no value" if value is None else spell(value))
        for each, value in zip(trend.executions, values, strict=True)
    ]
    label = f"{subject} in {counted(len(known), 'execution')}. {summary}"
    return Chart(Markup(draw(points, label)), summary)  # which escapes all text


def _point(execution: ExecutionRecord, value: float | None, text: str) -> ChartPoint:
    label = label_of(execution.status)
    if due := execution.scheduled_time:  # In UTC, a night can fall on another day.
        when, sentence = on_the_clock(due), f"due {with_offset(due)}"
    else:
        when = f"{to_datetime(execution.created_at):%Y-%m-%d %H:%M}"
        sentence = f"started {when} UTC"
    name = shortened(execution.display_name or execution.id, 100)
    tooltip = f"{text}\n{name}\n{label.word}, {sentence}"
    return ChartPoint(value, label.status, when, tooltip, link("execution", id=execution.id))
