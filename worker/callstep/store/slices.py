"""Creates and deletes executions of any size, in writes of a bounded size.

Meanwhile an execution has rows and no head, so it does not exist for any reader. `DELETING` lists
it, so that a worker removes the rows if this process dies.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import attrs

from callstep.engine.limits import LimitKind
from callstep.engine.records import ExecutionStatus
from callstep.errors import Conflict, Damaged, Unreachable
from callstep.store import keys, limits
from callstep.store.backend import FAR, MOST_ROWS, Backend, Write, in_parts
from callstep.store.codec import decode_execution
from callstep.store.snapshot import new_revision
from callstep.times import SECOND

_CREATION_LEASE = 30 * SECOND
# This also finds the tokens of a record that cannot be decoded.
_TOKEN = re.compile(r'"token": ?"([A-Za-z0-9]{10})"')


@attrs.frozen
class Slices:
    _backend: Backend

    def create(self, writes: Sequence[tuple[str, Write]], now: int, most_bytes: int) -> list[bool]:
        """Make the first write of each of these executions, and say which were made."""
        made = []
        for batch in _batches(writes, most_bytes):
            ready = [(id, it) for id, it in batch if self._write_rows(id, it, now, most_bytes)]
            answers = self._backend.write([write for _, write in ready])
            done = {id for (id, _), answer in zip(ready, answers, strict=True) if answer}
            made += [id in done or self._give_up(id, now, it.expect[0][2]) for id, it in batch]
        return made

    def _write_rows(self, id: str, write: Write, now: int, most_bytes: int) -> bool:
        """Take the rows out of a large first write, as with copied steps, and write them first."""
        if write.size <= most_bytes and len(write.put) <= 2 * MOST_ROWS:
            return True
        table, revision = keys.execution(id), None
        own = (table, keys.values(id))
        early = [it for it in write.put if it[0] in own and it[1] not in (keys.HEAD, keys.REVISION)]
        for rows in in_parts(early, most_bytes):
            marker = (table, keys.REVISION, new_revision())
            part = Write(
                expect=[(table, keys.REVISION, revision)],
                marker=marker,
                put=[marker, *rows],
                rank=[(keys.DELETING, id, now + _CREATION_LEASE)],
            )
            if not self._backend.write([part])[0]:
                return False
            revision = marker[2]
        written = {row[:2] for row in early}
        write.put = [row for row in write.put if row[:2] not in written]
        write.expect[0] = (table, keys.REVISION, revision)
        write.unrank.append((keys.DELETING, id))
        return True

    def delete(self, id: str, ended_by: int = FAR, force: bool = False) -> bool:
        """Delete an execution that ended by `ended_by`, or raise Conflict. False if it is gone.

        One that is set aside need not have ended, since it may be unable to; nor with `force`.
        """
        table = keys.execution(id)
        while True:
            wanted = [(table, [keys.HEAD, keys.REVISION]), (keys.SET_ASIDE, [id])]
            (head, revision), [is_set_aside] = self._backend.read(wanted)
            if head is None:
                return False
            indexes = [keys.ENDED, keys.TIMERS, keys.CONTINUATIONS]
            pipelines = []
            with suppress(Damaged):  # What cannot be read can only be deleted.
                execution = decode_execution(id, head, strict=False)
                pipelines, ended_at = [execution.pipeline], execution.ended_at
                is_given_up = force or (is_set_aside and ended_by == FAR)
                if not is_given_up and (ended_at is None or ended_at > ended_by):
                    status = execution.status
                    raise Conflict(f"Execution {id} is {status}. Stop it before deleting it.")
            pipelines = pipelines or list(self._backend.read_table(keys.PIPELINES))
            indexes += [
                keys.started(p, s) for p in (None, *pipelines) for s in (None, *ExecutionStatus)
            ]
            marker = (table, keys.REVISION, new_revision())
            write = Write(
                expect=[(table, keys.REVISION, revision)],
                marker=marker,
                drop=[(table, keys.HEAD), (keys.SET_ASIDE, id)],
                unrank=[(index, id) for index in indexes],
                put=[marker],
                rank=[(keys.DELETING, id, 0)],
                frees_space=True,
            )
            limits.leave_all(write, id, head)
            for pipeline in pipelines:
                limits.leave(write, LimitKind.PIPELINE.of(pipeline), id)
            if self._backend.write([write])[0]:
                self._remove_rows(id, marker[2])
                return True

    def remove_abandoned(self, now: int) -> None:
        """Remove the rows that an interrupted creation or deletion has left."""
        for id, _ in self._backend.ranked(keys.DELETING, high=now, limit=100):
            self._give_up(id, now)

    def _give_up(self, id: str, now: int, own_revision: str | None = None) -> bool:
        """Remove an execution's rows if it has no head. Raise while another call is creating it."""
        [[head, revision]] = self._backend.read([(keys.execution(id), [keys.HEAD, keys.REVISION])])
        due = self._backend.rank_of(keys.DELETING, id)
        if head is None and due is not None:
            if due > now and revision != own_revision:
                raise Unreachable(f"Execution {id} is being stored by another call. Try again.")
            marker = (keys.execution(id), keys.REVISION, new_revision())
            expect = [(keys.execution(id), keys.REVISION, revision)]
            write = Write(expect, marker=marker, put=[marker], rank=[(keys.DELETING, id, 0)])
            if self._backend.write([attrs.evolve(write, frees_space=True)])[0]:
                self._remove_rows(id, marker[2])
        return False

    def _remove_rows(self, id: str, revision: str) -> None:
        table = keys.execution(id)
        write = Write([(table, keys.REVISION, revision)], frees_space=True)
        for page in self._backend.scan(table):
            # A step's arguments may hold another execution's token.
            tokens = list({token for text in page.values() for token in _TOKEN.findall(text)})
            [places] = self._backend.read([(keys.TOKENS, tokens)])
            for token, place in zip(tokens, places, strict=True):
                if place and place.startswith(f"{id}/"):
                    write.drop.append((keys.TOKENS, token))
            for field, text in page.items():
                has_ended_well = '"status":"Succeeded"' in text and '"due":' not in text
                if field.startswith(keys.STEP) and not has_ended_well:
                    member = f"{id}/{field.removeprefix(keys.STEP)}"
                    write.unrank += [(index, member) for index in keys.STEP_INDEXES]
                    limits.leave_all(write, member, text)
            if len(write.drop) + len(write.unrank) >= MOST_ROWS:
                self._backend.write([write])
                write = Write(write.expect, frees_space=True)
        write.erase = [table, keys.values(id), keys.parked(id)]
        write.unrank.append((keys.DELETING, id))
        self._backend.write([write])


def _batches(
    writes: Sequence[tuple[str, Write]], most_bytes: int
) -> Iterator[Sequence[tuple[str, Write]]]:
    first = size = rows = 0
    for end, (_, write) in enumerate(writes, 1):
        size, rows = size + write.size, rows + len(write.put)
        if size >= most_bytes or rows >= MOST_ROWS or end == len(writes):
            yield writes[first:end]
            first, size, rows = end, 0, 0
