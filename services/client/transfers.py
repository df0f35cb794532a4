"""Sends a snapshot to the cluster, and fetches results. A plain submission does not load this."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Protocol, TypeVar

from msgspec.structs import replace

from tenure.schemas.errors import TenureError
from tenure.schemas.files import (
    RESULTS,
    WORK,
    Entry,
    FileKind,
    describe_files,
    is_inner_path,
    is_under,
    with_every_version,
)
from tenure.schemas.http.files import (
    Fetched,
    JobResults,
    ResultsPage,
    SnapshotLimits,
    SnapshotReceipt,
)
from tenure.schemas.http.protocol import MAX_WAIT_SECONDS
from tenure.schemas.system.file_trees import Block, send_pieces, write_tree
from tenure.schemas.wording import first_few
from tenure.services.client.base import request
from tenure.services.client.snapshots import read_snapshot, reporting_read_errors
from tenure.services.client.transport import Request

T = TypeVar("T")


class Ask(Protocol):
    def __call__(self, asked: Request, result: type[T], /) -> Awaitable[T]: ...


async def send_snapshot(
    folder: Path, programs: Iterable[str], user: str | None, ask: Ask, block: Block
) -> str:
    """Returns its id. Only the pieces that the cluster lacks are sent."""

    async def send(pieces: list[bytes]) -> None:
        await ask(request("POST", "snapshots/pieces", pieces, slow=True, user=user), int)

    limits = await ask(request("GET", "snapshots"), SnapshotLimits)
    root, listing = await block(partial(read_snapshot, folder, limits, programs))
    storing = request("POST", "snapshots", listing, slow=True, user=user)
    while (receipt := await ask(storing, SnapshotReceipt)).missing:
        with reporting_read_errors(folder):
            await send_pieces(root, listing.entries, receipt.missing, send, block)
    return receipt.id


class Fetch:
    """Copies one part of a job's files: its results, or what it wrote in its snapshot's copy."""

    def __init__(self, folder: Path, work: bool, ask: Ask, block: Block) -> None:
        self._folder = folder
        self._part = WORK if work else RESULTS
        self._ask = ask
        self._block = block
        self._copied: list[Entry] = []
        self._passed_over: list[Entry] = []
        self._work: list[Entry] = []
        self._expired: list[str] = []
        self._missing: list[str] = []
        self._notes: list[str] = []

    async def run(self, job: str, on_wait: Callable[[str], None]) -> Fetched:
        after: int | None = 0
        is_live, wait = False, 1
        while after is not None:
            asked = request("GET", f"jobs/{job}/results", after=after, wait=wait)
            page = await self._ask(asked, ResultsPage)
            if page.awaited and wait < MAX_WAIT_SECONDS:
                on_wait(f"{page.awaited} is still sending the files of job {job}. Waiting for it.")
                wait = MAX_WAIT_SECONDS
            try:
                await self._block(partial(self._folder.mkdir, parents=True, exist_ok=True))
                for results in page.jobs:
                    await self._copy(results)
            except OSError as error:
                raise TenureError(
                    f"cannot write {error.filename2 or error.filename or self._folder}: "
                    f"{error.strerror}. Fetch into a new folder, on a disk with room."
                ) from error
            after, is_live = page.next, is_live or page.is_live
        return self._summary(job, is_live)

    async def _copy(self, results: JobResults) -> None:
        def receive(digests: list[str]) -> Awaitable[list[bytes]]:
            path = f"jobs/{results.job}/results/pieces"
            return self._ask(request("POST", path, digests, slow=True), list[bytes])

        self._note_gaps(results)
        prefix = b"" if results.index is None else b"%d/" % results.index
        entries: list[Entry] = []
        for each in with_every_version(results.entries):
            if is_under(each.path, self._part):
                path = each.path.removeprefix(self._part + b"/")
                is_safe = is_inner_path(path) and _stays_inside(path, each.target)
                (entries if is_safe else self._passed_over).append(
                    replace(each, path=prefix + path)
                )
            elif is_under(each.path, WORK) and each.kind is FileKind.FILE:
                self._work.append(each)
        await write_tree(self._folder, entries, receive, self._block)
        self._copied += (each for each in entries if each.kind is not FileKind.FOLDER)

    def _note_gaps(self, results: JobResults) -> None:
        for unsaved in results.unsaved:
            is_asked_for = unsaved.has_results or self._part == WORK
            (self._missing if is_asked_for else self._notes).append(f"job {results.job}: {unsaved}")
        self._expired += [results.job] if results.is_expired else []
        if results.lost_on:
            self._missing.append(
                f"job {results.job}: what its last run wrote on {first_few(results.lost_on)} was "
                "lost with the host"
            )

    def _summary(self, job: str, is_live: bool) -> Fetched:
        notes = self._notes
        if self._expired:
            self._missing.append(
                f"job {first_few(self._expired)}: any files have expired (keep_files)"
            )
        if is_live:
            notes.append(f"job {job} has not ended, and a run's files are kept only when it ends")
        if passed_over := [repr(each.name) for each in self._passed_over]:
            notes.append(
                f"left out links that may lead outside the folder: {first_few(passed_over)}"
            )
        if work := [(each.path.removeprefix(WORK + b"/"), each.size) for each in self._work]:
            notes.append(
                f"job {job} also wrote {describe_files(work)} in the copy of its folder, "
                "which --work fetches"
            )
        size = sum(each.size for each in self._copied)
        return Fetched(len(self._copied), size, tuple(self._missing), tuple(notes))


def _stays_inside(path: bytes, target: bytes) -> bool:
    """A `..` after a name is refused, since that name may be another link."""
    parts = [part for part in target.split(b"/") if part != b"."] if target else []
    names = list(dropwhile(b"..".__eq__, parts))
    return len(parts) - len(names) <= path.count(b"/") and all(map(is_inner_path, names))
