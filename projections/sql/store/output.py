"""Jobs' output. Each run has a byte stream for each host, stored as a row for each upload."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Row, bindparam, func, insert, select

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.output_space import (
    ROW_BYTES,
    OutputSpace,
    add_to_size,
    ensure_size,
)
from tenure.projections.sql.tables import output
from tenure.schemas.config.cluster import Config
from tenure.schemas.http.output import OutputChunk, OutputGap, OutputUpload, Stream
from tenure.schemas.units import seconds

PAGE_ROWS = 1000
PAGE_BYTES = 2 * 1024 * 1024  # A page includes the row that crosses this limit.
EDGE_WEIGHT = 10  # Each change of stream or time adds a chunk, so it counts this many times over.
NEVER_ARRIVED = "the store lacks a part that the host had sent, as after a restore"

_OF_JOB = output.c.job == bindparam("job")
ROW_COUNT = select(func.coalesce(func.max(output.c.number), 0)).where(_OF_JOB)
_LAST_OF_PART = (
    select(output.c.end, output.c.cut, output.c.is_last)
    .where(_OF_JOB, output.c.run == bindparam("run"), output.c.host == bindparam("host"))
    .order_by(output.c.end.desc(), output.c.number.desc())
    .limit(1)
)

_edges = sum(func.coalesce(func.length(each), 0) for each in (output.c.stderr, output.c.times))
_size = output.c.end - output.c.start + EDGE_WEIGHT * _edges
_rows = (
    select(output.c.number, _size.label("size"))
    .where(_OF_JOB, output.c.number > bindparam("after"))
    .order_by(output.c.number)
    .limit(PAGE_ROWS)
    .subquery()
)
_bytes_before = func.sum(_rows.c.size).over(order_by=_rows.c.number) - _rows.c.size
_next = select(_rows.c.number, _bytes_before.label("bytes_before")).subquery()
_PAGE = (
    select(output, _size.label("size"))
    .where(
        _OF_JOB,
        output.c.number.in_(select(_next.c.number).where(_next.c.bytes_before < PAGE_BYTES)),
    )
    .order_by(output.c.number)
)


class Stored(Enum):
    """How much the store has of one host's part of a run."""

    NONE = auto()
    SOME = auto()
    ALL = auto()  # The host has said that it sends no more.


class StoredPage(NamedTuple):
    """Pass `last` as `after` for the next page. Unless it `is_full`, nothing follows it yet."""

    chunks: list[OutputChunk]
    gaps: list[OutputGap]
    last: int
    is_full: bool


class Output:
    def __init__(self, database: Database) -> None:
        self.space = OutputSpace(database)
        self._database = database

    async def add(self, job: int, user: str, upload: OutputUpload, config: Config) -> None:
        """Store the new bytes of an upload or, if there is no room, a gap that says why.

        A lack of room is not an error, because the output would then pile up on the hosts.
        """
        part = {"job": job, "run": upload.run, "host": upload.host}
        await self.space.refresh()
        # The lock makes a job's rows commit in order of number, so that no reader skips one.
        async with self._database.write(f"output {job}") as transaction:
            if not await ensure_size(transaction, job, user):
                return
            last = (await transaction.execute(_LAST_OF_PART, part)).first()
            if rows := list(_new_rows(upload, last, self.space.refusal(user, config))):
                size = sum(map(_cost, rows))
                self.space.count(user, size)
                count = (await transaction.execute(ROW_COUNT, part)).scalar_one()
                numbered = [part | row | {"number": n} for n, row in enumerate(rows, count + 1)]
                await transaction.execute(insert(output), numbered)
                await add_to_size(transaction, job, size)

    async def page(self, job: int, after: int, times: bool = False) -> StoredPage:
        """The job's output after its first `after` rows."""
        rows = await self._database.read(_PAGE, job=job, after=after)
        return StoredPage(
            [chunk for row in rows for chunk in chunks_in(row, times)],
            [OutputGap(row.run or None, row.host or None, row.cut) for row in rows if row.cut],
            rows[-1].number if rows else after,
            len(rows) >= PAGE_ROWS or sum(row.size for row in rows) >= PAGE_BYTES,
        )

    async def jobs_with_some(self, first: int, last: int) -> set[int]:
        query = select(output.c.job).where(output.c.job.between(first, last), output.c.number == 1)
        return {row.job for row in await self._database.read(query)}

    async def stored_of(self, job: int, run: int, host: str) -> Stored:
        if not (last := await self._database.read(_LAST_OF_PART, job=job, run=run, host=host)):
            return Stored.NONE
        return Stored.ALL if last[0].is_last else Stored.SOME


def _new_rows(
    upload: OutputUpload, last: Sequence[Any] | None, refusal: str | None
) -> Iterator[dict[str, Any]]:
    stored, was_cut, was_last = last or (0, None, None)
    if was_last or (upload.offset + len(upload.data) < stored and not upload.is_last):
        return
    start, cut = max(upload.offset, stored), upload.cut
    data = upload.data[start - upload.offset :]
    if data and refusal:
        start, data, cut = stored, b"", refusal
    if start > stored and not was_cut:
        yield _row(stored, cut=NEVER_ARRIVED)
    if was_cut and not data:
        cut = None  # The last row already records this gap.
    if data or cut or upload.is_last:
        ranges = [(max(begin, start), end) for begin, end in upload.stderr if data and end > start]
        stderr = msgspec.json.encode(ranges).decode() if ranges else None
        times = _pack_times(upload.times if data else ())
        details = {"stderr": stderr, "times": times, "is_last": upload.is_last}
        yield _row(start, data, cut) | details | {"ended": upload.ended}


def _row(start: int, data: bytes = b"", cut: str | None = None) -> dict[str, Any]:
    row = {"start": start, "end": start + len(data), "data": data, "cut": cut, "is_last": False}
    return row | dict.fromkeys(("stderr", "times", "ended"))


def _cost(row: dict[str, Any]) -> int:
    return ROW_BYTES + sum(len(row[column] or "") for column in ("data", "stderr", "times"))


def _pack_times(times: Sequence[tuple[int, int]]) -> str | None:
    """Differences are short, which matters when a job writes one line at a time."""
    steps = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise([(0, 0), *times])]
    return msgspec.json.encode(steps).decode() if steps else None


def _unpack_times(packed: str | None) -> tuple[list[int], list[int]]:
    """The offsets, and the time of each."""
    steps = msgspec.json.decode(packed or "[]")
    return list(accumulate(step[0] for step in steps)), list(accumulate(step[1] for step in steps))


def chunks_in(row: Row[Any], with_times: bool, start: int = 0) -> Iterator[OutputChunk]:
    """The row's bytes from the offset `start` on, split wherever the stream or the time changes."""
    stream_edges = list(chain.from_iterable(msgspec.json.decode(row.stderr or "[]")))
    time_edges, times = _unpack_times(row.times if with_times else None)
    start = max(start, row.start)
    edges = {edge for edge in (start, *stream_edges, *time_edges, row.end) if edge >= start}
    for begin, end in pairwise(sorted(edges)):
        stream = Stream.STDERR if bisect(stream_edges, begin) % 2 else Stream.STDOUT
        time = seconds(times[place - 1]) if (place := bisect(time_edges, begin)) else None
        data = row.data[begin - row.start : end - row.start]
        yield OutputChunk(row.run, row.host, begin, data, stream=stream, time=time)
