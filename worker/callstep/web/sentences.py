"""Marks up a reason for a page: steps by their display names, and commands as code."""

import re
from collections.abc import Callable

from markupsafe import Markup

from callstep.definition.plan import Plan
from callstep.phrases import printable, shortened
from callstep.views.status import title_of

_PARTS = re.compile(
    r"(?P<noun>\b(?:[Ss]tep|Condition)) '(?P<step>[\w-]{1,80})'"
    r"|(?P<before_rtl>: )(?=[\u0590-\u08ff])"
    r"|`(?P<command>(?:callstep|celery) [^`\n]+)`"
    r"|^Waits for (?P<steps>[\w-]+(?:, [\w-]+)*)(?=\.$| and [\d,]+ more\.$)"
)


def as_shown(text: str) -> str:
    """Text can hold marks that reorder it, and halves of characters that UTF-8 cannot write."""
    return printable(text.replace("\r\n", "\n"))


def marked_up(text: str, plan: Plan | None, address: Callable[[str], str] | None = None) -> Markup:
    """Escape all of the text. With `address`, a step's name becomes a link to it."""

    def step(name: str) -> Markup:
        if plan is None or not plan.has(name):
            return Markup.escape(name)
        title = as_shown(shortened(title_of(*plan.locate(name)), 100))
        if address is None:
            return Markup("<bdi>{}</bdi>").format(title)
        return Markup('<a href="{}" dir="auto">{}</a>').format(address(name), title)

    text, html, position, isolated = as_shown(text), Markup(), 0, 0
    for found in _PARTS.finditer(text):
        html, position = html + text[position : found.start()], found.end()
        if found["command"]:
            html += Markup("<code>{}</code>").format(found["command"])
        elif found["before_rtl"]:  # An error's own message follows, with its own direction.
            html, isolated = html + found["before_rtl"] + Markup("<bdi>"), isolated + 1
        elif found["steps"]:
            html += "Waits for " + Markup(", ").join(map(step, found["steps"].split(", ")))
        else:
            html += Markup("{} '{}'").format(found["noun"], step(found["step"]))
    return html + text[position:] + Markup("</bdi>") * isolated
