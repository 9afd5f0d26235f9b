"""Sums up the parameters of executions, for a list of them."""

from collections.abc import Iterable
from contextlib import suppress

from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.engine.casts import to_text
from callstep.engine.records import ExecutionRecord
from callstep.errors import Damaged, DefinitionError, NotFound
from callstep.phrases import shortened

_LONGEST_VALUE, _LONGEST_LINE = 40, 120


def brief_parameters(committer: Committer, heads: Iterable[ExecutionRecord]) -> dict[str, str]:
    """Give a line for each execution's id. Values that differ from their default come first."""
    lines = {}
    for head in heads:
        with suppress(Damaged, DefinitionError, NotFound):  # Its own page says what is wrong.
            specs, values = committer.plan(head).parameters, Executions(committer).parameters(head)
            names = sorted(values, key=lambda name: values[name] == specs[name].default)
            pairs = (f"{name}={shortened(to_text(values[name]), _LONGEST_VALUE)}" for name in names)
            lines[head.id] = shortened(", ".join(pairs), _LONGEST_LINE)
    return lines
