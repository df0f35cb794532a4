"""Jobs' output: for each run and host a stream of bytes, stored as the chunks that arrived."""

from sqlalchemy import bindparam, delete, exists, func, insert, select

from tenure.projections.sql.database import Database
from tenure.projections.sql.tables import jobs, output
from tenure.schemas.api import OutputChunk
from tenure.schemas.limits import MAX_OUTPUT_BYTES
from tenure.schemas.units import DAY, Millis

KEPT_FOR = 30 * DAY  # after the job ended
STREAM_BYTES = MAX_OUTPUT_BYTES + 4096  # with room for the agent's note that it cut the rest
PAGE_CHUNKS = 1000
PAGE_BYTES = 2 * 1024 * 1024  # The chunk that crosses it is still given.

_OF_JOB = output.c.job == bindparam("job")
_OF_STREAM = _OF_JOB, output.c.run == bindparam("run"), output.c.host == bindparam("host")
_SO_FAR = select(
    select(func.coalesce(func.max(output.c.number), 0)).where(_OF_JOB).scalar_subquery(),
    select(func.coalesce(func.max(output.c.end), 0)).where(*_OF_STREAM).scalar_subquery(),
)

_size = output.c.end - output.c.start
_next = (
    select(output.c.number, (func.sum(_size).over(order_by=output.c.number) - _size).label("ahead"))
    .where(_OF_JOB, output.c.number > bindparam("after"))
    .order_by(output.c.number)
    .limit(PAGE_CHUNKS)
    .subquery()
)
_PAGE = (
    select(output)
    .where(_OF_JOB, output.c.number.in_(select(_next.c.number).where(_next.c.ahead < PAGE_BYTES)))
    .order_by(output.c.number)
)


class Output:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, job: int, chunk: OutputChunk) -> None:
        """Store what is new of a chunk, and within the limit."""
        stream = {"job": job, "run": chunk.run, "host": chunk.host}
        # The lock makes a job's chunks commit in the order of their numbers: no reader skips one.
        async with self._database.write(f"output {job}") as transaction:
            count, stored = (await transaction.execute(_SO_FAR, stream)).one()
            start = max(chunk.offset, stored)
            end = min(chunk.offset + len(chunk.data), STREAM_BYTES)
            if start < end:
                data = chunk.data[start - chunk.offset : end - chunk.offset]
                row = {"number": count + 1, "start": start, "end": end, "data": data}
                await transaction.execute(insert(output), stream | row)

    async def page(self, job: int, after: int) -> tuple[list[OutputChunk], int]:
        """The chunks that follow the first `after`, and the `after` of the next page."""
        found = await self._database.read(_PAGE, job=job, after=after)
        chunks = [OutputChunk(row.run, row.host, row.start, row.data) for row in found]
        return chunks, found[-1].number if found else after

    async def expire(self, now: Millis) -> None:
        expired = exists().where(jobs.c.id == output.c.job, jobs.c.ended < now - KEPT_FOR)
        first_chunks = select(output.c.job).where(output.c.number == 1, expired)
        for (job,) in await self._database.read(first_chunks):  # No writer waits for them all.
            async with self._database.write(f"output {job}") as transaction:
                await transaction.execute(delete(output).where(output.c.job == job))


def is_last_page(chunks: list[OutputChunk]) -> bool:
    return len(chunks) < PAGE_CHUNKS and sum(len(chunk.data) for chunk in chunks) < PAGE_BYTES
