"""Snapshots and results: their listings, and the pieces of their files.

Pieces are kept apart by owner, so a digest gives nobody a look at another's files. A person's
snapshots share their pieces, which expire once no snapshot has named them for long enough. A job's
results have pieces of their own, which go as soon as its listing drops them.
"""

import asyncio
import math
import time
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Select, and_, delete, func, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tenure.projections.sql.database import Database, upsert
from tenure.projections.sql.store.output_space import shrink_file
from tenure.projections.sql.tables import file_pieces as pieces
from tenure.projections.sql.tables import folder_snapshots as snapshots
from tenure.projections.sql.tables import jobs, results
from tenure.schemas.config.cluster import Config
from tenure.schemas.errors import BadInput
from tenure.schemas.files import (
    MAX_BATCH_BYTES,
    FolderSnapshot,
    KeptFiles,
    ResultsChange,
    digests_in,
)
from tenure.schemas.formats import Format
from tenure.schemas.http.files import ResultsReceipt, SnapshotReceipt
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.schemas.system.disk import has_room_for_output
from tenure.schemas.system.file_trees import digest_of
from tenure.schemas.units import DAY, MIB, Millis, format_size
from tenure.schemas.wording import first_few

T = TypeVar("T")

OF_SNAPSHOTS = 0  # the `job` of a snapshot's pieces
RENEWED_AFTER = DAY  # So most submissions write nothing, and expiry allows for the lag.
FRESH_SECONDS = 60.0  # how long an API may overlook what another API has stored
DIGESTS_AT_ONCE = 500
DELETED_AT_ONCE = 32  # SQLite's log grows by what one transaction deletes.
ROW_BYTES = 256  # what a piece costs beside its data

_KEY = tuple_(pieces.c.user, pieces.c.job, pieces.c.digest)
_SUM = func.sum(pieces.c.size + ROW_BYTES).label("size")


class Files:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._used = Counter[str]()
        self._counted_at = -math.inf

    async def add_pieces(
        self, user: str, job: int, contents: Sequence[bytes], config: Config, now: Millis
    ) -> None:
        await self._require_room(user, sum(len(each) + ROW_BYTES for each in contents), config)
        row = {"user": user, "job": job, "needed": now}
        rows = [
            row | {"digest": digest, "size": len(data), "data": data}
            for digest, data in {digest_of(data): data for data in contents}.items()
        ]
        async with self._database.write(f"files {user}") as transaction:
            await upsert(transaction, pieces, rows)

    async def read_pieces(
        self, user: str, of_jobs: Collection[int], digests: Sequence[str]
    ) -> list[bytes]:
        wanted = pieces.c.user == user, pieces.c.job.in_(of_jobs), pieces.c.digest.in_(digests)
        sizes = await self._database.read(select(pieces.c.digest, pieces.c.size).where(*wanted))
        if sum({row.digest: row.size for row in sizes}.values()) > MAX_BATCH_BYTES:
            raise BadInput(f"those pieces take over {MAX_BATCH_BYTES:,} bytes. Ask for fewer.")
        rows = await self._database.read(select(pieces.c.digest, pieces.c.data).where(*wanted))
        found = {row.digest: row.data for row in rows}
        if not found.keys() >= set(digests):
            raise NotFound("the job's files have changed or expired meanwhile. Ask for them again.")
        return [found[digest] for digest in digests]

    async def add_snapshot(
        self, user: str, snapshot: FolderSnapshot, config: Config, now: Millis
    ) -> SnapshotReceipt:
        """Stores nothing while a piece is missing."""
        digest = digest_of(msgspec.msgpack.encode(snapshot))
        if await self.renew_snapshot(user, digest, now):
            return SnapshotReceipt(digest, ())
        listing, needed = _encode(snapshot), digests_in(snapshot.entries)
        await self._require_room(user, len(listing), config)
        async with self._database.write(f"files {user}") as transaction:
            await _renew_pieces(transaction, user, needed, now)
            if not (missing := await _missing(transaction, user, OF_SNAPSHOTS, needed)):
                row = {"user": user, "digest": digest, "needed": now, "size": len(listing)}
                await upsert(transaction, snapshots, [row | {"listing": listing}])
        return SnapshotReceipt(digest, missing)

    async def snapshot(self, user: str, digest: str) -> FolderSnapshot | None:
        found = await self._database.read(
            select(snapshots.c.listing).where(_snapshot(user, digest))
        )
        return _decode(found[0].listing, FolderSnapshot) if found else None

    async def has_snapshot(self, user: str, digest: str) -> bool:
        return bool(await self._database.read(_digests_of(user).where(_snapshot(user, digest))))

    async def renew_snapshot(self, user: str, digest: str, now: Millis) -> bool:
        """Note that a job needs it. Returns whether the store has it."""
        own = _snapshot(user, digest)
        found = await self._database.read(select(snapshots.c.needed).where(own))
        if not found or found[0].needed >= now - RENEWED_AFTER:
            return bool(found)
        async with self._database.write(f"files {user}") as transaction:
            renewal = update(snapshots).where(own).values(needed=now)
            if listing := await transaction.scalar(renewal.returning(snapshots.c.listing)):
                needed = digests_in(_decode(listing, FolderSnapshot).entries)
                await _renew_pieces(transaction, user, needed, now)
        return bool(listing)

    async def snapshots_of(self, user: str) -> AsyncIterator[tuple[str, FolderSnapshot]]:
        """Each with its digest, the longest unneeded first. Only one is in memory at a time."""
        for row in await self._database.read(_digests_of(user)):
            if snapshot := await self.snapshot(user, row.digest):
                yield row.digest, snapshot

    async def delete_snapshots(self, user: str, digests: set[str]) -> int:
        """Deletes every piece that the person's other snapshots lack, and returns their bytes.

        That includes those of an unfinished upload. If it goes on, it sends them again.
        """
        async with self._database.write(f"files {user}") as transaction:
            for some in _in_batches(digests):
                chosen = snapshots.c.user == user, snapshots.c.digest.in_(some)
                await transaction.execute(delete(snapshots).where(*chosen))
        own = pieces.c.user == user, pieces.c.job == OF_SNAPSHOTS
        rows = await self._database.read(select(pieces.c.digest, pieces.c.size).where(*own))
        sizes = {row.digest: row.size for row in rows}
        unnamed, known, freed = set(sizes), set[str](), 0
        while unnamed:
            async with self._database.write(f"files {user}") as transaction:
                # A snapshot that was stored meanwhile may name these pieces.
                if not (new := set(await transaction.scalars(_digests_of(user))) - known):
                    some = [unnamed.pop() for _ in range(min(len(unnamed), DELETED_AT_ONCE))]
                    await transaction.execute(
                        delete(pieces).where(_pieces(user, OF_SNAPSHOTS, some))
                    )
                    freed += sum(sizes[each] for each in some)
            for digest in new:
                if snapshot := await self.snapshot(user, digest):
                    unnamed -= digests_in(snapshot.entries)
                    known.add(digest)
        if freed and self._database.file:
            await asyncio.to_thread(shrink_file, self._database.file)
        return freed

    async def results(self, job: int) -> KeptFiles:
        found = await self._database.read(select(results.c.listing).where(results.c.job == job))
        return _decode(found[0].listing, KeptFiles) if found else KeptFiles()

    async def jobs_with_results(self, ids: range) -> set[int]:
        query = select(results.c.job).where(results.c.job.between(ids.start, ids.stop - 1))
        return {row.job for row in await self._database.read(query)}

    async def change_results(
        self, user: str, job: int, runs: int, change: ResultsChange, limit_bytes: int
    ) -> ResultsReceipt:
        """Stores nothing unless the receipt is empty. `runs` is how many the job has had."""
        async with self._database.write(f"files {user}") as transaction:
            before = await _results_for_run(transaction, job, change.run, runs)
            if over_limit := before.over_limit(change, limit_bytes):
                return ResultsReceipt(over_limit=tuple(over_limit))
            if missing := await _missing(transaction, user, job, digests_in(change.added)):
                return ResultsReceipt(missing)
            after = before.changed_by(change)
            await _store_results(transaction, user, job, change.run, after)
            for some in _in_batches(digests_in(before.entries) - digests_in(after.entries)):
                await transaction.execute(delete(pieces).where(_pieces(user, job, some)))
        return ResultsReceipt()

    async def note_commit(self, user: str, job: int, run: int, commit: str) -> None:
        async with self._database.write(f"files {user}") as transaction:
            kept = await _results_for_run(transaction, job, run, run)
            await _store_results(transaction, user, job, run, replace(kept, commit=commit))

    async def delete_results(self, user: str, ids: range) -> int:
        """Returns how many bytes that frees."""
        first, last = ids.start, ids.stop - 1
        async with self._database.write(f"files {user}") as transaction:
            await transaction.execute(delete(results).where(results.c.job.between(first, last)))
        return await self._purge(and_(pieces.c.user == user, pieces.c.job.between(first, last)))

    async def expire(
        self, needed: Collection[tuple[str, str]], now: Millis, kept_for: Millis
    ) -> None:
        """`needed` are the owners and digests of the snapshots of queued and running jobs."""
        for user, digest in needed:
            await self.renew_snapshot(user, digest, now)
        old = now - kept_for
        ended = select(jobs.c.id).where(jobs.c.ended < old)
        async with self._database.write("files") as transaction:
            await transaction.execute(delete(results).where(results.c.job.in_(ended)))
            unneeded = snapshots.c.needed < old - RENEWED_AFTER
            await transaction.execute(delete(snapshots).where(unneeded))
        await self._purge(pieces.c.job.in_(ended))
        unnamed = pieces.c.needed < old - 2 * RENEWED_AFTER
        await self._purge(and_(pieces.c.job == OF_SNAPSHOTS, unnamed))

    async def _purge(self, which: ColumnElement[bool]) -> int:
        rows = await self._database.read(select(*pieces.primary_key, pieces.c.size).where(which))
        for start in range(0, len(rows), DELETED_AT_ONCE):
            keys = [
                (row.user, row.job, row.digest) for row in rows[start : start + DELETED_AT_ONCE]
            ]
            async with self._database.write("files") as transaction:
                await transaction.execute(delete(pieces).where(_KEY.in_(keys), which))
        if rows and self._database.file:
            await asyncio.to_thread(shrink_file, self._database.file)
        return sum(row.size for row in rows)

    async def _require_room(self, user: str, size: int, config: Config) -> None:
        """The counts only rise between readings, so they are read again before any refusal."""
        if time.monotonic() - self._counted_at > FRESH_SECONDS or self._full(user, size, config):
            await self._count()
        if full := self._full(user, size, config):
            own = select(pieces.c.job).where(pieces.c.user == user, pieces.c.job != OF_SNAPSHOTS)
            largest = own.group_by(pieces.c.job).order_by(_SUM.desc()).limit(3)
            ids = first_few([row.job for row in await self._database.read(largest)])
            remedy = f"Make room with `tenure fetch ID --delete`: the largest results are of {ids}"
            other = "Make room with `tenure snapshot delete`, or ask an administrator for more"
            raise BadInput(f"{full}. {remedy if ids else other}.")
        self._used[user] += size

    async def _count(self) -> None:
        used = Counter[str]()
        for table, total in ((pieces, _SUM), (snapshots, func.sum(snapshots.c.size).label("size"))):
            query = select(table.c.user, total).group_by(table.c.user)
            used.update({row.user: int(row.size) for row in await self._database.read(query)})
        self._used, self._counted_at = used, time.monotonic()

    def _full(self, user: str, size: int, config: Config) -> str | None:
        own, total = config.jobs.max_storage_per_person_mib, config.jobs.max_storage_mib
        file = self._database.file
        if self._used[user] + size > own * MIB:
            return f"{user}'s stored files would pass {format_size(own)} (max_storage_per_person)"
        if self._used.total() + size > total * MIB:
            return f"the cluster's stored files would pass {format_size(total)} (max_storage)"
        if file and not has_room_for_output(file, config.health.min_free_disk_mib):
            return "the head's disk is nearly full"
        return None


async def _results_for_run(
    transaction: AsyncConnection, job: int, run: int, runs: int
) -> KeptFiles:
    """A restored journal may lack the last run. Its files stay, as they would on a shared disk."""
    query = select(results.c.last_run, results.c.listing).where(results.c.job == job)
    if (row := (await transaction.execute(query)).first()) is None:
        return KeptFiles()
    if run < row.last_run <= runs:
        raise Conflict(f"run {row.last_run} of job {job} has gone on without them.")
    return _decode(row.listing, KeptFiles)


async def _store_results(
    transaction: AsyncConnection, user: str, job: int, run: int, kept: KeptFiles
) -> None:
    row = {"job": job, "user": user, "last_run": run, "listing": _encode(kept)}
    await upsert(transaction, results, [row])


async def _missing(
    transaction: AsyncConnection, user: str, job: int, digests: set[str]
) -> tuple[str, ...]:
    held: set[str] = set()
    for some in _in_batches(digests):
        query = select(pieces.c.digest).where(_pieces(user, job, some))
        held.update(await transaction.scalars(query))
    return tuple(digests - held)


async def _renew_pieces(
    transaction: AsyncConnection, user: str, digests: set[str], now: Millis
) -> None:
    for some in _in_batches(digests):
        stale = _pieces(user, OF_SNAPSHOTS, some), pieces.c.needed < now - RENEWED_AFTER
        await transaction.execute(update(pieces).where(*stale).values(needed=now))


def _in_batches(digests: set[str]) -> Iterator[list[str]]:
    listed = sorted(digests)
    return (listed[n : n + DIGESTS_AT_ONCE] for n in range(0, len(listed), DIGESTS_AT_ONCE))


def _pieces(user: str, job: int, digests: list[str]) -> ColumnElement[bool]:
    return and_(pieces.c.user == user, pieces.c.job == job, pieces.c.digest.in_(digests))


def _digests_of(user: str) -> Select[str]:
    return select(snapshots.c.digest).where(snapshots.c.user == user).order_by(snapshots.c.needed)


def _snapshot(user: str, digest: str) -> ColumnElement[bool]:
    return and_(snapshots.c.user == user, snapshots.c.digest == digest)


def _encode(listing: FolderSnapshot | KeptFiles) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(Format.LISTING.stamped(listing)), 1)


def _decode(stored: bytes, kind: type[T]) -> T:
    fields = msgspec.msgpack.decode(zlib.decompress(stored))
    return Format.LISTING.read(fields, kind, "a listing in the store")
