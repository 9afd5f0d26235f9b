"""Draws a plan as SVG: alone, or marked with an execution's state.

Every status and kind of step has a shape, so that none is told by colour alone.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from html import escape
from importlib.resources import files
from unicodedata import east_asian_width
from weakref import WeakKeyDictionary

import attrs

from callstep.definition.kinds import KINDS, PERSON_SYMBOL
from callstep.definition.plan import Plan
from callstep.drawing.layout import Layout, lay_out
from callstep.drawing.outline import Arrow, Box, Outline, kind_of, outline
from callstep.phrases import printable, shortened

_RING = "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 1 0 0-13"

# Strokes on a grid of 16 by 16. A status's key is also its class in graph.css.
_PATHS = {
    "pending": _RING,
    "starting": f"{_RING}M8 4.5V8l2.5 1.5",
    "executing": "M8 1.5A6.5 6.5 0 1 1 1.5 8M6.7 5.8v4.4L10.2 8z",
    "asking": PERSON_SYMBOL,
    "stopping": f"{_RING}M6.3 5.8v4.4M9.7 5.8v4.4",
    "stopped": f"{_RING}M6 6h4v4H6z",
    "succeeded": f"{_RING}M5.2 8.2l2 2l3.6-4.2",
    "completedwithfailures": "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
    "failed": f"{_RING}M5.7 5.7l4.6 4.6M10.3 5.7l-4.6 4.6",
    "timedout": f"{_RING}M8 4.5V8l2.5 1.5",
    "skipped": "M3 4l4 4l-4 4M9 4l4 4l-4 4",
    "blocked": f"{_RING}M3.5 12.5l9-9",
    **{name.rpartition(":")[2]: kind.symbol for name, kind in KINDS.items()},
    "Folded": "M8 2l6 3l-6 3l-6-3zM2 8l6 3l6-3M2 11l6 3l6-3",
}


def symbol(name: str) -> str:
    return f'<path class="cs-symbol" d="{_PATHS[name]}"/>'


_HEIGHT = 50
_GAP, _LABELLED_GAP = 38, 60  # between layers
_MARGIN = 16
_NARROWEST, _WIDEST = 176, 280
_TEXT_LEFT, _TEXT_RIGHT = 38, 10
# A title is 13px, but bold, which in DejaVu Sans is as wide as 15px of most other fonts.
_TITLE_SIZE, _CAPTION_SIZE = 15, 11
_PORT_GAP = 14
_HEAD = 6
_PILE = 8  # how far the cards behind a box of many steps stick out
# For viewers that know no CSS variables. Elsewhere the stylesheet overrides these.
_PLAIN_STROKE = 'stroke="gray"'
_PLAIN_CARD = f'fill="white" {_PLAIN_STROKE}'


@attrs.frozen
class Mark:
    """What a page adds to a box. `status` is the name of a symbol."""

    status: str | None = None
    caption: str | None = None
    link: str | None = None
    remark: str = ""
    progress: float | None = None


@attrs.frozen
class Picture:
    outline: Outline
    layout: Layout
    widths: list[float]
    tops: list[float]  # of each layer

    @property
    def size(self) -> tuple[int, int]:
        height = self.tops[-1] + _HEIGHT if self.tops else 0
        return round(self.layout.width + 2 * _MARGIN), round(height + 2 * _MARGIN)


# A live page draws the same plan every few seconds.
_pictures: WeakKeyDictionary[Plan, dict[str | None, Picture]] = WeakKeyDictionary()


@cache
def stylesheet() -> str:
    return files("callstep.drawing").joinpath("graph.css").read_text(encoding="utf-8")


def picture_of(plan: Plan, loop: str | None = None) -> Picture:
    known = _pictures.setdefault(plan, {})
    if loop not in known:
        known[loop] = _arranged(outline(plan, loop))
    return known[loop]


def draw_svg(plan: Plan, fold: bool = True) -> str:
    """A document that needs nothing else."""
    ground = '<rect class="cs-ground" fill="white" width="100%" height="100%" rx="10"/>'
    picture = _arranged(outline(plan, fold=fold))
    return draw_marked(picture, lambda _: Mark(), f"<style>{stylesheet()}</style>{ground}")


def draw_marked(picture: Picture, mark: Callable[[Box], Mark], prelude: str = "") -> str:
    """For a page that links to `stylesheet()`."""
    width, height = picture.size
    arrows = [_arrow(picture, arrow, port) for arrow, port in _ports(picture).items()]
    boxes = [_box(picture, number, mark(box)) for number, box in enumerate(picture.outline.boxes)]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="callstep cs-graph" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}" role="group" '
        f'aria-label="The steps and their dependencies">{prelude}\n'
        f'<g transform="translate({_MARGIN} {_MARGIN})">\n'
        + "\n".join([*(line for line, _ in arrows), *(tag for _, tag in arrows if tag), *boxes])
        + "\n</g></svg>"
    )


def _arranged(shown: Outline) -> Picture:
    widths = [_width_of(box) for box in shown.boxes]
    labelled = {shown.boxes[arrow.target].layer for arrow in shown.arrows if arrow.label}
    tops: list[float] = []
    for layer in sorted({box.layer for box in shown.boxes}):
        gap = _LABELLED_GAP if layer in labelled else _GAP
        tops.append(tops[-1] + _HEIGHT + gap if tops else 0)
    return Picture(shown, lay_out(shown, widths), widths, tops)


def _ports(picture: Picture) -> dict[Arrow, float]:
    """Where each arrow meets its box: side by side, in the order in which they come."""
    layout, arriving = picture.layout, defaultdict(list)
    for arrow in picture.outline.arrows:
        arriving[arrow.target].append(arrow)
    ports = {}
    for target, arrows in arriving.items():
        arrows.sort(key=lambda arrow: [layout.centres[arrow.source], *layout.routes[arrow]][-1])
        gap = min(_PORT_GAP, (picture.widths[target] - 2 * _PORT_GAP) / len(arrows))
        for place, arrow in enumerate(arrows):
            ports[arrow] = layout.centres[target] + gap * (place - (len(arrows) - 1) / 2)
    return ports


def _arrow(picture: Picture, arrow: Arrow, port: float) -> tuple[str, str]:
    """Its line, and its label, which must lie over every line."""
    layer = picture.outline.boxes[arrow.source].layer
    x, y = picture.layout.centres[arrow.source], picture.tops[layer] + _HEIGHT
    path = f"M{x:.1f} {y:g}"
    for lane, top in zip(picture.layout.routes[arrow], picture.tops[layer + 1 :], strict=False):
        path += f"{_curve(x, y, lane, top)}v{_HEIGHT}"
        x, y = lane, top + _HEIGHT
    target = picture.outline.boxes[arrow.target]
    end = picture.tops[target.layer] - _HEAD - 1 - (_PILE if target.many else 0)
    line = (
        f'<path class="cs-line" {_PLAIN_STROKE} d="{path}{_curve(x, y, port, end)}"/>'
        f'<path class="cs-head" d="M{port - 4:.1f} {end:g}h8l-4 {_HEAD}z"/>'
    )
    if not arrow.label:
        return line, ""
    width = _text_width(arrow.label, _CAPTION_SIZE) + 12
    # Two thirds along the curve, where arrows that leave one box have moved apart.
    middle = f"{x + 0.72 * (port - x):.1f} {y + 0.6 * (end - y):.1f}"
    return line, (
        f'<g class="cs-label" transform="translate({middle})"><rect x="{-width / 2:.1f}" y="-9" '
        f'width="{width:.1f}" height="18" rx="9" {_PLAIN_CARD}/>'
        f'<text y="3.5">{arrow.label}</text></g>'
    )


def _curve(x: float, y: float, to_x: float, to_y: float) -> str:
    middle = (y + to_y) / 2
    return f"C{x:.1f} {middle:g} {to_x:.1f} {middle:g} {to_x:.1f} {to_y:g}"


def _box(picture: Picture, number: int, mark: Mark) -> str:
    box, width = picture.outline.boxes[number], picture.widths[number]
    step, room = box.steps[0], width - _TEXT_LEFT - _TEXT_RIGHT
    kind = "Folded" if box.folded else kind_of(step)
    card = f'class="cs-card" width="{width:g}" height="{_HEIGHT}" rx="8" {_PLAIN_CARD}'
    remark = mark.remark or ("" if box.folded else step.description or "")
    tooltip = shortened(f"{box.title}\n{box.caption}\n{remark}".strip(), 400)
    parts = [f"<title>{escaped(tooltip)}</title>"]
    if box.many:
        parts += [f'<rect x="{shift}" y="{-shift}" {card}/>' for shift in (_PILE, _PILE // 2)]
    parts += [
        f"<rect {card}/>",
        f'<g transform="translate(13 17)" {_PLAIN_STROKE}>{symbol(mark.status or kind)}</g>',
        f'<text class="cs-title" x="{_TEXT_LEFT}" y="22">'
        f"{_fitted(box.title, _TITLE_SIZE, room)}</text>",
        f'<text class="cs-caption" x="{_TEXT_LEFT}" y="37">'
        f"{_caption(mark.caption or box.caption, room)}</text>",
    ]
    if mark.progress is not None:
        parts += [
            f'<path class="{name}" d="M{_TEXT_LEFT} {_HEIGHT - 6}h{share * room:.1f}"/>'
            for name, share in (("cs-track", 1), ("cs-progress", mark.progress))
        ]
    left = picture.layout.centres[number] - width / 2
    group = (
        f'<g class="cs-box {f"is-{mark.status}" if mark.status else "is-plain"}" '
        f'transform="translate({left:.1f} {picture.tops[box.layer]:g})">{"".join(parts)}</g>'
    )
    return f'<a href="{escape(mark.link)}">{group}</a>' if mark.link else group


def _caption(text: str, room: float) -> str:
    """Leave out the detail after a status, rather than cut the status."""
    fits = _text_width(text, _CAPTION_SIZE) <= room
    return _fitted(text if fits else text.partition(" · ")[0], _CAPTION_SIZE, room)


def _width_of(box: Box) -> float:
    title = _text_width(printable(box.title[:100]), _TITLE_SIZE)
    caption = _text_width(box.caption, _CAPTION_SIZE)
    # A box of many steps leaves room for a page to count them.
    least = _NARROWEST + (44 if box.many else 0)
    return min(_WIDEST, max(least, int(max(title, caption)) + 1 + _TEXT_LEFT + _TEXT_RIGHT))


def _text_width(text: str, size: float) -> float:
    """An estimate on the wide side, since the font is the reader's."""
    return size * sum(map(_em_width, text))


def _em_width(letter: str) -> float:
    if letter in "mwMW@%…" or east_asian_width(letter) in "WF":
        return 1.0
    if letter in "frt":
        return 0.43
    return 0.36 if letter in "ijlI .,:;-'" else 0.74 if letter.isupper() else 0.6


def _fitted(text: str, size: float, room: float) -> str:
    """Cut in the middle, because names of one family tend to differ at the end."""
    whole = fitted = printable(text if len(text) < 200 else text[:100] + text[-100:])
    keep = len(whole) // 2
    while keep > 1 and _text_width(fitted, size) > room:
        keep -= 1
        fitted = f"{whole[:keep]}…{whole[-keep:]}"
    return escaped(fitted)


def escaped(text: str) -> str:
    # XML cannot hold these two, nor the control characters.
    return escape(printable(text).translate({0xFFFE: "\ufffd", 0xFFFF: "\ufffd"}))
