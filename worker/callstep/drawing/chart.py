"""Draws a value for each of a row of executions, as SVG for a page that has pages.css.

Positions across are in percent, so a chart takes any width and its text keeps its size.
"""

import math
from collections.abc import Callable, Sequence
from html import escape
from itertools import pairwise

import attrs

from callstep.drawing.svg import escaped, symbol
from callstep.times import DAY, HOUR, MINUTE, SECOND, spoken

_TOP, _BOTTOM, _HEIGHT = 22, 150, 176
_FEWEST_COLUMNS = 6  # so that two executions do not make two huge bars
_INTERVALS = 3  # between grid lines, roughly


@attrs.frozen
class ChartPoint:
    value: float | None  # None leaves a gap
    status: str  # the name of a symbol
    when: str  # for the axis
    tooltip: str  # all that the point stands for
    link: str  # where a click leads


def draw_durations(points: Sequence[ChartPoint], summary: str) -> str:
    """Draw bars that rise from zero. Each that did not succeed has its symbol above it."""
    longest = max(1, *(point.value or 0 for point in points))
    unit = next((each for each in (DAY, HOUR, MINUTE, SECOND) if longest >= _INTERVALS * each), 1)
    step = max(1, round(_round_step(longest / unit))) * unit
    ticks = [step * number for number in range(math.ceil(longest / step) + 1)]
    height, half = _scale(ticks), 35 / _columns(points)
    marks = []
    for point, x in zip(points, _centres(points), strict=True):
        top = min(height(point.value or 0), _BOTTOM - 2)
        sign = (
            f'<svg x="{x:.2f}%" y="{top - 14:.1f}" overflow="visible">'
            f'<g transform="translate(-6) scale(.75)">{symbol(point.status)}</g></svg>'
        )
        marks.append(
            f'<rect class="bar" x="{x - half:.2f}%" y="{top:.1f}" width="{2 * half:.2f}%" '
            f'height="{_BOTTOM - top:.1f}" rx="2"/>{"" if point.status == "succeeded" else sign}'
        )
    labels = [spoken(tick) if tick else "0" for tick in ticks]
    return _chart(points, summary, dict(zip(map(height, ticks), labels, strict=True)), marks)


def draw_values(points: Sequence[ChartPoint], summary: str) -> str:
    """Draw a line whose axis spans only the values, so that a small drift shows."""
    known = [point.value for point in points if point.value is not None]
    low, high = min(known), max(known)
    if high - low <= max(1e-290, abs(high) * 1e-6):
        margin = abs(high) / 10 if abs(high) > 1e-280 else 1
        low, high = low - margin, high + margin
    step = _round_step(high - low)
    ticks = [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    height = _scale(ticks)
    places = [
        None if point.value is None else (f"{x:.2f}%", f"{height(point.value):.1f}")
        for point, x in zip(points, _centres(points), strict=True)
    ]
    line = "".join(
        f'<line class="trend" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'
        for (x1, y1), (x2, y2) in pairwise(filter(None, places))
    )
    marks = [f'<circle cx="{at[0]}" cy="{at[1]}" r="3.5"/>' if at else "" for at in places]
    return _chart(points, summary, {height(tick): _short(tick) for tick in ticks}, marks, line)


def _chart(
    points: Sequence[ChartPoint],
    summary: str,
    grid: dict[float, str],
    marks: list[str],
    line: str = "",
) -> str:
    """To a screen reader it is one picture, so a page gives the same values in a table."""
    parts = [
        f'<line class="grid" x2="100%" y1="{y:.1f}" y2="{y:.1f}"/>'
        f'<text x="-8" y="{y + 4:.1f}" text-anchor="end">{label}</text>'
        for y, label in grid.items()
    ]
    parts.append(line)
    width = 100 / _columns(points)
    for point, x, mark in zip(points, _centres(points), marks, strict=True):
        parts.append(
            f'<a class="is-{point.status}" href="{escape(point.link)}" tabindex="-1">'
            f'<title>{escaped(point.tooltip)}</title><rect class="column" x="{x - width / 2:.2f}%" '
            f'y="{_TOP}" width="{width:.2f}%" height="{_BOTTOM - _TOP}"/>{mark}</a>'
        )
    parts.append(f'<text y="{_HEIGHT - 6}">{escaped(points[0].when)}</text>')
    if len(points) >= _FEWEST_COLUMNS:
        parts.append(
            f'<text x="100%" y="{_HEIGHT - 6}" text-anchor="end">{escaped(points[-1].when)}</text>'
        )
    return (
        f'<svg class="chart" height="{_HEIGHT}" role="img" aria-label="{escaped(summary)}">'
        f"{''.join(parts)}</svg>"
    )


def _columns(points: Sequence[ChartPoint]) -> int:
    return max(_FEWEST_COLUMNS, len(points))


def _centres(points: Sequence[ChartPoint]) -> list[float]:
    return [100 * (place + 0.5) / _columns(points) for place in range(len(points))]


def _scale(ticks: Sequence[float]) -> Callable[[float], float]:
    return lambda value: _BOTTOM - (value - ticks[0]) / (ticks[-1] - ticks[0]) * (_BOTTOM - _TOP)


def _round_step(span: float) -> float:
    """Give the distance between grid lines: 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(span / _INTERVALS))
    return next(power * each for each in (1, 2, 5, 10) if power * each * (_INTERVALS + 1) >= span)


def _short(number: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(number) < 1000 * size:
            return f"{number / size:.8g}{letter}"
    return f"{number:.8g}"
