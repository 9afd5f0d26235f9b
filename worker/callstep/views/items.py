"""The items that a ForEach gave to its children."""

from typing import Any

from callstep.core.committer import Committer
from callstep.engine.casts import to_text
from callstep.engine.transaction import ITEMS_PER_PAGE, items_key
from callstep.phrases import shortened
from callstep.views.status import StepView

_LONGEST_IN_A_ROW = 60


def items_of(committer: Committer, execution: str, steps: list[StepView]) -> dict[str, Any]:
    """Give the item of each step that is a ForEach child, by the step's name."""
    places = {
        step.record.name: (items_key(step.planned.loop, step.index), step.index % ITEMS_PER_PAGE)
        for step in steps
        if step.planned.loop and step.index is not None
    }
    keys = list({key for key, _ in places.values()})
    pages = committer.store.executions.values(execution, keys) if keys else {}
    return {
        name: pages[key][at] for name, (key, at) in places.items() if at < len(pages.get(key, ()))
    }


def short_item(item: Any) -> str:
    """Cut in the middle, since the paths in one list tend to differ at the end."""
    text, half = " ".join(to_text(item).split()), _LONGEST_IN_A_ROW // 2
    return text if len(text) <= _LONGEST_IN_A_ROW else shortened(text, half) + text[-half:]
