"""Reads an attempt's log, for the command and the pages."""

import re

from callstep.core.committer import Committer
from callstep.engine.job_logs import TRACEBACK, Fragment, Page, index_key, page_key, rows_in
from callstep.engine.records import StepRecord
from callstep.errors import Damaged, NotFound
from callstep.messages import ON_STOP_DELIVERY
from callstep.phrases import counted, printable, without_tickets

_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")  # a terminal's code for a colour or a style


def latest_with_log(committer: Committer, execution: str, record: StepRecord) -> int | None:
    """Give the number of the step's latest attempt that has a log."""
    indexes = [index_key(record.name, *each) for each in enumerate(record.attempts, 1)]
    stored = committer.store.executions.has_values(execution, indexes)
    return max((number for number, has_log in enumerate(stored, 1) if has_log), default=None)


class LogReader:
    """Gives the log as printable text. Each read continues where the last one ended."""

    def __init__(
        self, committer: Committer, execution: str, record: StepRecord, number: int
    ) -> None:
        if not 1 <= number <= len(record.attempts):
            made = counted(len(record.attempts), "attempt")
            raise NotFound(f"Step '{record.name}' has no attempt {number}. It has made {made}.")
        self._executions, self._execution = committer.store.executions, execution
        self._index = index_key(record.name, number, record.attempts[number - 1])
        self._name = f"The log of attempt {number} of step '{record.name}'"
        self._read_to: dict[str, int] = {}  # by delivery
        self._gaps: set[tuple[str, int]] = set()  # those that an earlier read has waited at
        self._in_a_line = False

    def read(self, wait_at_gaps: bool = False) -> str:
        """With `wait_at_gaps`, stop once before missing text, which may only be late."""
        parts: list[str] = []
        try:
            fragments = self._fragments()
        except Damaged:
            raise Damaged(f"{self._name} is damaged. That does not affect the step.") from None
        for delivery, offset, text in fragments:
            read_to = self._read_to.get(delivery, 0)
            if offset > read_to and wait_at_gaps and (delivery, read_to) not in self._gaps:
                self._gaps.add((delivery, read_to))
                break
            if delivery.startswith(ON_STOP_DELIVERY) and delivery not in self._read_to:
                parts.append(self._line("[Its on_stop function was called.]\n"))
            elif self._read_to and delivery not in self._read_to:
                is_traceback = delivery == TRACEBACK
                parts.append(self._line("" if is_traceback else "[Another delivery began.]\n"))
            if offset > read_to:
                parts.append(self._line(f"[{counted(offset - read_to, 'character')} left out]\n"))
            if new := text[max(0, read_to - offset) :]:
                parts.append(new)
                self._in_a_line = not new.endswith(("\n", "\r"))
            self._read_to[delivery] = max(read_to, offset + len(text))
        # A progress bar redraws its line after a carriage return.
        lines = "".join(parts).replace("\r\n", "\n").replace("\r", "\n")
        return printable(without_tickets(_COLOUR.sub("", lines)))

    def _line(self, text: str) -> str:
        start, self._in_a_line = "\n" if self._in_a_line else "", False
        return start + text

    def _fragments(self) -> list[tuple[str, int, str]]:
        index = self._executions.values(self._execution, [self._index]).get(self._index)
        pages = rows_in(index, Page)
        keys = {page_key(self._index, delivery, page): delivery for delivery, page in pages}
        found = self._executions.values(self._execution, list(keys)) if keys else {}
        return [(keys[key], *it) for key in keys for it in rows_in(found.get(key), Fragment)]
