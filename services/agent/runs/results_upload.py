"""Finds what a run has changed in its job's folder, and sends that to the API.

A file that cannot be kept stays on the host, and the job's results then say where and why.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import field

from tenure.schemas.files import (
    MAX_FILES,
    RESULTS,
    WORK,
    Entry,
    ResultsChange,
    Unsaved,
    describe_files,
    is_under,
    keeping_order,
)
from tenure.schemas.frozen import Frozen
from tenure.schemas.system.file_trees import Found, read_entry, send_pieces
from tenure.schemas.units import MIB, MiB, format_size
from tenure.services.agent.links.files_link import FilesLink
from tenure.services.agent.links.link import Rejected
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.runs import job_folder
from tenure.services.agent.runs.job_folder import OwnerThread, Stamp


class GivenFile(NamedTuple):
    stamp: Stamp
    rank: int | None  # of the host that wrote it; None for a file of the snapshot


class FilesRecord(Frozen, frozen=True):
    """What an agent needs to save a run's files. It is kept in the run's folder.

    Once the folder `is_filled`, `given` has all that was in it. Before that, nothing is saved.
    """

    folder: str
    ended_folder: str
    account: str | None
    limit_mib: MiB
    is_filled: bool
    given: dict[bytes, GivenFile] = field(default_factory=dict)


class ResultsUpload:
    def __init__(
        self,
        link: FilesLink,
        host: str,
        id: RunId,
        record: FilesRecord,
        owner: OwnerThread,
        slots: asyncio.Semaphore,
    ) -> None:
        self._link = link
        self._host = host
        self._id = id
        self._record = record
        self._owner = owner
        self._slots = slots
        self._folder = Path(record.ended_folder)
        self._changed: dict[bytes, Found] = {}
        self._deleted: set[bytes] = set()
        self._added: dict[bytes, Entry] = {}
        self._left_out: dict[bytes, str] = {}  # why, by path

    async def run(self, with_caches: bool) -> Unsaved | None:
        """Returns what could not be kept, if anything."""
        try:
            await self._owner(partial(self._read, with_caches))
        except OSError as error:
            unsaved = self._unsaved("its files", f"they cannot be listed: {error.strerror}")
        else:
            try:
                return await self._send()
            except (Rejected, OSError) as error:
                why = getattr(error, "strerror", None) or str(error)
                self._leave_out(self._changed, why)
                unsaved = self._describe_left_out() or self._unsaved("its deletions", why)
        # The files that it has deleted stay too, since those may be its only whole checkpoint.
        with suppress(Rejected):
            change = ResultsChange(self._id.run, unsaved=unsaved)
            await self._link.change_results(self._host, self._id.job, change)
        return unsaved

    @property
    def left_out(self) -> set[bytes]:
        """The paths of the files that were not kept, if they are known."""
        return set(self._left_out)

    def _read(self, with_caches: bool) -> None:
        given, room = self._record.given, self._record.limit_mib * MIB
        found = job_folder.list_files(self._folder, with_caches)
        self._deleted = given.keys() - {each.path for each in found}
        for each in sorted(found, key=lambda each: keeping_order(each.path, each.size)):
            is_same = each.path in given and given[each.path].stamp == job_folder.stamp_of(each)
            if is_same or not (is_under(each.path, RESULTS) or is_under(each.path, WORK)):
                continue
            self._changed[each.path] = each
            if each.size > room or len(self._added) == MAX_FILES:  # It is not worth hashing.
                self._leave_out([each.path], self._over_limit)
                continue
            try:
                self._added[each.path] = read_entry(self._folder, each, Path(self._record.folder))
                room -= each.size
            except OSError as error:
                self._leave_out([each.path], f"they cannot be read: {error.strerror}")

    async def _send(self) -> Unsaved | None:
        while True:
            change = self._change()
            if change == ResultsChange(change.run):
                return None
            receipt = await self._link.change_results(self._host, self._id.job, change)
            if not (receipt.over_limit or receipt.missing):
                return change.unsaved
            self._leave_out(receipt.over_limit, self._over_limit)
            send = partial(self._link.add_pieces, self._host, *self._id)
            async with self._slots:
                await send_pieces(self._folder, change.added, receipt.missing, send, self._owner)

    def _change(self) -> ResultsChange:
        """If a file was left out, deletions wait: they may be of the only whole checkpoint."""
        gone = {*self._added, *(() if self._left_out else self._deleted)}
        ranks = ((path, self._record.given[path].rank) for path in gone & self._record.given.keys())
        removed = tuple((path, rank) for path, rank in ranks if rank is not None)
        added = tuple(self._added.values())
        return ResultsChange(self._id.run, added, removed, self._describe_left_out())

    @property
    def _over_limit(self) -> str:
        limit = format_size(self._record.limit_mib)
        return f"a job keeps at most {limit} (max_results) and {MAX_FILES:,} files"

    def _leave_out(self, paths: Iterable[bytes], why: str) -> None:
        for path in paths:
            self._added.pop(path, None)
            self._left_out[path] = why

    def _describe_left_out(self) -> Unsaved | None:
        found = [self._changed[path] for path in self._left_out]
        if not found:
            return None
        files = [each for each in found if not each.is_folder] or found
        why = "; ".join(dict.fromkeys(self._left_out.values()))
        has_results = any(is_under(each.path, RESULTS) for each in found)
        return self._unsaved(describe_files([(e.path, e.size) for e in files]), why, has_results)

    def _unsaved(self, files: str, why: str, has_results: bool = True) -> Unsaved:
        return Unsaved(self._id.run, self._host, str(self._folder), files, why, has_results)
