"""The templates' environment. Everything is escaped, and no template marks anything as safe."""

import json
from typing import Any

from flask import url_for
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from callstep.core.executions import execution_id
from callstep.definition.plan import Plan
from callstep.definition.types import is_artifact
from callstep.drawing.outline import kind_of
from callstep.drawing.svg import symbol
from callstep.engine.attempts import deadline
from callstep.engine.casts import to_text
from callstep.engine.running_time import running_time
from callstep.engine.sweeps import can_resend
from callstep.phrases import counted, shortened
from callstep.times import SECOND, spoken, to_datetime, to_iso
from callstep.views.items import short_item
from callstep.views.status import execution_label, label_of, title_of, unsaid_error
from callstep.web.marks import TimeAxis
from callstep.web.sentences import as_shown, marked_up

_LONGEST_ONE_LINER = 80


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return as_shown(value)
    return "" if value is None else value


def _icon(name: str) -> Markup:
    return Markup(f'<svg class="icon" viewBox="0 0 16 16" aria-hidden="true">{symbol(name)}</svg>')


def _value_text(value: Any) -> str:
    text = to_text(value)
    if isinstance(value, str) or len(text) <= _LONGEST_ONE_LINER:
        return text
    return json.dumps(value, indent=2, ensure_ascii=False)


def figure(number: float) -> str:
    """Spell a measured number, with no more digits than a person compares."""
    return f"{number:,.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:,.5g}"


def _marked_up(text: str, plan: Plan | None = None, execution: str | None = None) -> Markup:
    def address(step: str) -> str:
        return url_for("pages.step", id=execution, name=step)

    return marked_up(text, plan, address if execution else None)


def on_the_clock(local: str) -> str:
    """Shorten a time in ISO 8601 to what a clock in its zone showed."""
    return local[:19].replace("T", " ").removesuffix(":00")


def with_offset(local: str) -> str:
    """Spell a time in ISO 8601 as on its own clock, followed by its distance from UTC."""
    return f"{on_the_clock(local)} UTC{local[19:]}".removesuffix("+00:00")


def _roughly(span: int) -> str:
    return " ".join(spoken(max(SECOND, span // SECOND * SECOND)).split()[:2])


TEMPLATES = Environment(
    loader=PackageLoader("callstep.web"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(
    icon=_icon,
    label_of=label_of,
    execution_label=execution_label,
    counted=counted,
    TimeAxis=TimeAxis,
    running_time=running_time,
    can_resend=can_resend,
    unsaid_error=unsaid_error,
    title_of=title_of,
    marked_up=_marked_up,
    deadline=deadline,
    is_artifact=is_artifact,
    types=lambda plan: {name: spec.type for name, spec in plan.parameters.items()},
)
TEMPLATES.filters.update(
    spoken=lambda span: spoken(max(0, span)),
    roughly=_roughly,
    iso=to_iso,
    utc=lambda moment: f"{to_datetime(moment):%Y-%m-%d %H:%M:%S} UTC",
    number="{:,}".format,
    shortened=shortened,
    value_text=_value_text,
    kind=kind_of,
    figure=figure,
    short_item=short_item,
    to_the_minute=lambda moment: f"{to_datetime(moment):%Y-%m-%d %H:%M}",
    on_the_clock=on_the_clock,
    with_offset=with_offset,
    execution_id=execution_id,
)
