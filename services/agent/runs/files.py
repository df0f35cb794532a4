"""A run's files on this host: fetched before it starts, and saved after it ends.

A run starts with the job's snapshot and results, once earlier runs' hosts have sent theirs. When
it ends, its exit is reported and its GPUs are freed while `results_upload.py` sends what it has
changed. The end of its output follows, and that tells readers and the next run that all is there.
Only on a host that may be about to leave does the exit wait for the files.
"""

import asyncio
import logging
import os
import threading
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun, Launch
from tenure.schemas.files import RESULTS, WORK, digests_in
from tenure.schemas.http.files import RunFiles
from tenure.schemas.system.file_trees import inside, write_tree
from tenure.schemas.units import DAY, MIB, seconds
from tenure.schemas.wording import first_few
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.links.files_link import FilesLink
from tenure.services.agent.links.link import ControlLink, Rejected
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.runs import job_folder
from tenure.services.agent.runs.code_changes import CommitChecker, describe_change
from tenure.services.agent.runs.job_folder import NoAccount, OwnerThread
from tenure.services.agent.runs.results_upload import FilesRecord, GivenFile, ResultsUpload
from tenure.services.agent.runs.snapshot_paths import moved_into
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.run_folder import RESULTS_VARIABLE, RunFolder, RunRequest

CACHED_BYTES = 128 * MIB
TRANSFERS_AT_ONCE = 4  # Each holds a few pieces in memory.
QUESTION_SECONDS = 2.0
SWEEP_EVERY_SECONDS = 3600.0

logger = logging.getLogger(__name__)


class SharedByRuns:
    """What all the runs of one agent share. An array's tasks fetch their snapshot only once."""

    def __init__(self) -> None:
        self.commits = CommitChecker()
        self.uploads = asyncio.Semaphore(TRANSFERS_AT_ONCE)
        self._downloads = asyncio.Semaphore(TRANSFERS_AT_ONCE)  # No launch waits behind an upload.
        self._cached: OrderedDict[str, bytes] = OrderedDict()  # the least recently used first
        self._cached_bytes = 0
        self._sweep_at = 0.0

    def sweep_soon(self, parent: Path, kept_seconds: float) -> None:
        if boot_seconds() >= self._sweep_at:
            self._sweep_at = boot_seconds() + SWEEP_EVERY_SECONDS
            sweep = partial(job_folder.remove_old_folders, parent, kept_seconds)
            threading.Thread(target=sweep, daemon=True).start()

    async def receive(
        self, link: FilesLink, host: str, job: int, code: set[str], digests: list[str]
    ) -> list[bytes]:
        """Only the pieces in `code` are cached."""
        async with self._downloads:
            found = {each: self._cached[each] for each in digests if each in self._cached}
            if lacking := [each for each in digests if each not in found]:
                received = await link.pieces(host, job, lacking)
                found.update(zip(lacking, received, strict=True))
        for digest in code.intersection(found):
            self._cached_bytes += len(found[digest]) - len(self._cached.pop(digest, b""))
            self._cached[digest] = found[digest]
        while self._cached_bytes > CACHED_BYTES:
            self._cached_bytes -= len(self._cached.popitem(last=False)[1])
        return [found[digest] for digest in digests]


class LocalFiles:
    def __init__(
        self,
        host: str,
        id: RunId,
        run_folder: RunFolder,
        link: ControlLink,
        io: IoThreads,
        shared: SharedByRuns,
    ) -> None:
        self.cluster = ""
        self._host = host
        self._id = id
        self._run_folder = run_folder
        self._link = link
        self._io = io
        self._shared = shared
        self._record: FilesRecord | None = None  # None while the run has no folder
        self._making: asyncio.Future[FilesRecord] | None = None
        self._owner: OwnerThread | None = None
        self._listing = RunFiles()
        self._notes: list[str] = []
        self._is_at_usual_path = True
        self._waited_seconds = 0.0

    def adopt(self) -> None:
        """It blocks."""
        with suppress(OSError, ValueError):
            stored = self._run_folder.files.read_bytes()
            self._record = msgspec.msgpack.decode(stored, type=FilesRecord)

    def discard(self) -> None:
        """Removes the folder of a run that an earlier agent never launched. It blocks."""
        if self._record:
            job_folder.remove_folder(Path(self._record.folder))

    async def prepare(self, run: AssignedRun, launch: Launch, account: str | None) -> None:
        """Makes the run's folder, and fills it. Raises OSError if that cannot be done."""
        began = boot_seconds()
        if launch.keeps_files:
            await self._fetch(launch, account)
        # A restored run goes on with the code that it had loaded.
        if launch.checks_commit and self._host == run.hosts[0] and not run.image:
            await self._check_commit(launch, account)
        self._waited_seconds = boot_seconds() - began

    async def _fetch(self, launch: Launch, account: str | None) -> None:
        try:
            if launch.command.snapshot or self._id.run > 1:
                self._listing = await self._link.files.listing(self._host, self._id.job)
            # A run that is called off meanwhile must still learn of its folder, to remove it.
            self._making = asyncio.ensure_future(self._io.run(self._make_folder, launch, account))
            record = await asyncio.shield(self._making)
            if not record.is_filled:
                await self._fill(record)
        except NoAccount:
            return  # The supervisor then says so, and does not take it for the host's fault.
        except Rejected as error:
            raise OSError(0, f"the API did not give its files: {error}") from error
        except OSError as error:
            fault = f"its files cannot be put in {launch.site.local_folder}: {error.strerror}"
            raise OSError(error.errno, fault) from error
        self._note_losses(launch)
        kept_for = max(launch.site.keep_files, DAY)  # A folder may still be waiting to be saved.
        self._shared.sweep_soon(Path(record.folder).parent, seconds(kept_for))

    def moved_into_snapshot(self, launch: Launch) -> Launch:
        """A run that lacks its files is moved too: the copy is missing, so it cannot start."""
        if not self._record or (self._record.is_filled and not launch.command.snapshot):
            return launch
        return moved_into(inside(Path(self._record.folder), WORK), launch, self._listing)

    def add_to(self, request: RunRequest) -> RunRequest:
        """The time limit kept running meanwhile, so its warning comes that much sooner."""
        if not self._record:
            return request._replace(notes=self._notes)
        folder, container = self._record.folder, request.container
        if warn_after := request.warn_after_seconds:
            warn_after = max(warn_after - self._waited_seconds, warn_after / 2)
        return request._replace(
            variables=request.variables | {RESULTS_VARIABLE: str(inside(Path(folder), RESULTS))},
            container=container and container._replace(mounts=(folder, *container.mounts)),
            # A dump names its open files by their paths, which the next run would not have.
            suspend=request.suspend if self._is_at_usual_path else None,
            notes=self._notes,
            warn_after_seconds=warn_after,
        )

    async def set_aside(self) -> bool:
        """Frees the folder's path, once the run has ended. Returns whether there may be changes."""
        if self._making:
            await asyncio.wait([self._making])
        if self._owner:
            await self._owner.close()
        return self._record is not None and await self._io.run(self._set_aside, self._record)

    async def save(self, with_caches: bool) -> str:
        """Saves the run's files through any outage. Returns a note for its output, or nothing."""
        assert self._record
        record, ended = self._record, Path(self._record.ended_folder)
        owner, link, slots = OwnerThread(record.account), self._link.files, self._shared.uploads
        upload = ResultsUpload(link, self._host, self._id, record, owner, slots)
        try:
            unsaved = await upload.run(with_caches) if record.is_filled else None
            # The record goes first, or a later agent would take removed files for deleted ones.
            await self._io.run(self._forget)
            if not unsaved:
                await asyncio.to_thread(job_folder.remove_folder, ended)
                return ""
            if left_out := upload.left_out:
                with suppress(OSError):
                    await owner(partial(job_folder.keep_only, ended, left_out))
        finally:
            await owner.close()
        logger.warning("job %d: %s", self._id.job, unsaved, extra=self._id._asdict())
        return f"{unsaved}."

    async def must_save_before_exit(self) -> bool:
        """Whether the host may be switched off as soon as it counts as empty."""
        with suppress(TimeoutError, Rejected):
            async with asyncio.timeout(QUESTION_SECONDS):
                return await self._link.files.is_host_leaving(self._host, self._id.job)
        return False

    async def _check_commit(self, launch: Launch, account: str | None) -> None:
        last, folder = self._listing.commit or launch.command.commit, launch.command.folder
        if found := await self._shared.commits.changed_commit(folder, account, last, self._id.run):
            self._notes.append(describe_change(last, found, self._id.run))
            with suppress(Rejected):  # The next run then compares with an older commit.
                await self._link.files.note_commit(self._host, self._id.job, found)

    def _make_folder(self, launch: Launch, account: str | None) -> FilesRecord:
        site = launch.site
        usual = job_folder.usual_path(site.local_folder, self.cluster, self._id.job)
        folder = job_folder.make_folder(usual, account)
        self._is_at_usual_path = folder == usual
        has_files = launch.command.snapshot or self._listing.entries or self._listing.unsaved
        ended = f"{folder}{job_folder.ENDED}{self._id.run}-{os.urandom(4).hex()}"
        limit = site.max_results_mib
        return self._write(FilesRecord(str(folder), ended, account, limit, not has_files))

    def _write(self, record: FilesRecord) -> FilesRecord:
        self._record = self._record or record
        self._run_folder.path.mkdir(exist_ok=True)
        self._run_folder.files.write_bytes(msgspec.msgpack.encode(record))
        self._record = record
        return record

    async def _fill(self, record: FilesRecord) -> None:
        self._owner = owner = OwnerThread(record.account)
        folder, entries = Path(record.folder), self._listing.entries
        code = digests_in(each for each in entries if not each.run)
        receive = partial(self._shared.receive, self._link.files, self._host, self._id.job, code)
        await owner(partial(inside(folder, WORK).mkdir, 0o700))
        await write_tree(folder, entries, receive, owner)
        ranks = {each.path: each.rank for each in entries if each.run}
        given = {
            found.path: GivenFile(job_folder.stamp_of(found), ranks.get(found.path))
            for found in await owner(partial(job_folder.list_files, folder))
        }
        filled = replace(record, is_filled=True, given=given)
        self._making = asyncio.ensure_future(self._io.run(self._write, filled))
        await asyncio.shield(self._making)
        await self._take_back_unsaved(folder, owner)

    async def _take_back_unsaved(self, folder: Path, owner: OwnerThread) -> None:
        """What an earlier run could not save is still there, if that run was on this host."""
        for unsaved in self._listing.unsaved:
            left = folder.parent / Path(unsaved.folder).name
            if unsaved.host == self._host and job_folder.ENDED in left.name:
                with suppress(OSError):
                    await owner(partial(job_folder.move_files, left, folder))
                    await asyncio.to_thread(job_folder.remove_folder, left)
                    continue
            self._notes.append(f"this run lacks files: {unsaved}.")

    def _note_losses(self, launch: Launch) -> None:
        listing = self._listing
        if listing.lost_on and (launch.command.snapshot or listing.entries):
            self._notes.append(
                f"what run {self._id.run - 1} wrote on {first_few(listing.lost_on)} was lost with "
                "the host. This run has the files that were kept before it."
            )

    def _set_aside(self, record: FilesRecord) -> bool:
        folder, ended = Path(record.folder), Path(record.ended_folder)
        if os.path.lexists(ended):  # An earlier agent did this, so `folder` may be another run's.
            return True
        with suppress(OSError):
            if not record.given and job_folder.remove_if_unused(folder):
                self._forget()
                return False
            folder.rename(ended)
        return True

    def _forget(self) -> None:
        with suppress(OSError):
            self._run_folder.files.unlink()
