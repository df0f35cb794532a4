"""Reads the end of a job's output, and none of what comes before it."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Row, bindparam, select

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.output import ROW_COUNT, StoredPage, chunks_in
from tenure.projections.sql.tables import output
from tenure.schemas.http.output import OutputGap
from tenure.schemas.slurm_steps import STEP_LINES
from tenure.schemas.units import MIB, Millis

MAX_TAIL_BYTES = 16 * MIB  # of one job, divided evenly among its hosts
TAIL_TOO_LONG = f"a tail is at most {MAX_TAIL_BYTES // MIB} MiB, so its start is left out"
FIRST_READ_BYTES = 8192
READ_GROWTH = 8
MAX_EXCERPT_BYTES = 64 * 1024  # that `last_lines` reads for each host
MAX_ROLE_LINES, MAX_ROLE_BYTES = 10_000, MIB  # how far back it looks for one role's lines
MAX_LINE_LENGTH = 500

_OF_JOB = output.c.job == bindparam("job")
_OF_RUN = _OF_JOB & (output.c.run == bindparam("run"))
_OF_PART = _OF_RUN & (output.c.host == bindparam("host")) & (output.c.number <= bindparam("last"))
_PARTS = select(output.c.run, output.c.host).where(_OF_JOB).distinct()
_END = select(output.c.end).where(_OF_PART).order_by(output.c.end.desc()).limit(1)
_ROWS_FROM = select(output).where(_OF_PART, output.c.end >= bindparam("start"))
_ENDED = (
    select(output.c.ended)
    .where(_OF_RUN, output.c.host == bindparam("host"))
    .order_by(output.c.end.desc(), output.c.number.desc())
    .limit(1)
)
_TERMINAL_CODE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")


class _Tail(NamedTuple):
    """The end of one host's output in one run: what `rows` hold from the offset `start` on."""

    rows: Sequence[Row[Any]] = ()
    start: int = 0
    lines: int = 0
    is_too_long: bool = False


class OutputTail:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def last_lines(
        self,
        job: int,
        run: int,
        host: str,
        count: int,
        *,
        role: str = "",
        hide: Callable[[bytes], bytes] | None = None,
    ) -> list[str]:
        """The last lines that a run wrote on a host, as text for people.

        Both streams are included. Colours are removed, a line that was redrawn gives its last
        state, and a long line is cut. Other control characters stay, so escape the text. The
        records of Slurm's steps are left out.

        With a `role` they are that role's, if it has any near the end. `hide` removes secrets.
        """
        (last,) = (await self._database.read(ROW_COUNT, job=job))[0]
        limits = (MAX_ROLE_LINES, MAX_ROLE_BYTES) if role else (count, MAX_EXCERPT_BYTES)
        tail = await self._tail(job, run, host, last, *limits)
        data = b"".join(row.data[max(0, tail.start - row.start) :] for row in tail.rows)
        data = _TERMINAL_CODE.sub(b"", data)  # This is first, since a secret may be coloured.
        if hide:  # A tail that is too long may start in the middle of a secret.
            data = hide(re.sub(rb"^[^\r\n]*", b"", data) if tail.is_too_long else data)
        if not (text := STEP_LINES.sub(b"", data).decode(errors="replace").rstrip()):
            return []
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]
        of_role = [line for line in lines if role and line.startswith(f"[{role}] ")]
        return [_shortened(line.expandtabs()) for line in (of_role or lines)[-count:]]

    async def page(
        self, job: int, count: int, *, times: bool, run: int | None, hosts: Collection[str] | None
    ) -> StoredPage:
        """The last `count` lines of each host. If the last run has fewer, earlier runs add theirs.

        Pass the page's `last` to `Output.page` for what has been written since.
        """
        (last,) = (await self._database.read(ROW_COUNT, job=job))[0]
        parts = [part for part in await self._parts(job) if run in (None, part.run)]
        parts = [part for part in parts if hosts is None or part.host in hosts]
        rows, gaps, room = [], list[OutputGap](), MAX_TAIL_BYTES
        for number, group in groupby(parts, attrgetter("run")):
            if count <= 0 or gaps:
                break
            names = [part.host for part in group]
            share = room // len(names)
            tails = [await self._tail(job, number, each, last, count, share) for each in names]
            for each, tail in zip(names, tails, strict=True):
                rows += [(row, tail.start) for row in tail.rows]
                gaps += [OutputGap(number, each, TAIL_TOO_LONG)] * tail.is_too_long
                room -= sum(row.end - max(row.start, tail.start) for row in tail.rows)
            count -= max(tail.lines for tail in tails)
        rows.sort(key=lambda each: each[0].number)
        chunks = [chunk for row, start in rows for chunk in chunks_in(row, times, start)]
        gaps += [OutputGap(row.run, row.host, row.cut) for row, _ in rows if row.cut]
        return StoredPage(chunks, gaps, last, is_full=False)

    async def ended_at(self, job: int, run: int, host: str) -> Millis | None:
        """When the run's process exited, by its host's clock, if the host has said so."""
        found = await self._database.read(_ENDED, job=job, run=run, host=host)
        return found[0].ended if found else None

    async def _parts(self, job: int) -> list[Row[Any]]:
        """Each run and host that has stored anything, last run first."""
        found = await self._database.read(_PARTS, job=job)
        return sorted(found, key=lambda part: (-part.run, part.host))

    async def _tail(self, job: int, run: int, host: str, last: int, count: int, most: int) -> _Tail:
        """Reads further and further back, until it has `count` lines or `most` bytes."""
        part = {"job": job, "run": run, "host": host, "last": last}
        if not (found := await self._database.read(_END, **part)):
            return _Tail()
        size = min(FIRST_READ_BYTES, most)
        while True:
            start = max(0, found[0].end - size)
            rows = await self._database.read(_ROWS_FROM, **part, start=start)
            rows = sorted(rows, key=attrgetter("number"))
            tail = _last_lines_in(rows, start, count)
            if tail.start > start or start == 0:
                return tail
            if size == most:
                return tail._replace(is_too_long=True)
            size = min(size * READ_GROWTH, most)


def _last_lines_in(rows: Sequence[Row[Any]], start: int, count: int) -> _Tail:
    """If the rows hold too few lines after the offset `start`, the tail starts there."""
    lines = 0
    for row in reversed(rows):
        first, position = max(0, start - row.start), len(row.data)
        if row.data and not lines:  # A final line break ends the last line, and starts no other.
            lines, position = 1, position - 1
        while (position := row.data.rfind(b"\n", first, position)) >= 0:
            if lines == count:
                start = row.start + position + 1
                return _Tail([each for each in rows if each.end >= start], start, lines)
            lines += 1
    return _Tail(rows, start, lines)


def _shortened(line: str) -> str:
    return line if len(line) <= MAX_LINE_LENGTH else f"{line[:MAX_LINE_LENGTH]}..."
