"""The routes by which people store and delete snapshots, and fetch or delete their jobs' results.

Hosts send a run's results after it has ended (see `hosts/files.py`), and send the end of its output
only after those. So a run's results are whole once its output is.
"""

import fnmatch
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody

from tenure.projections.runs import LateOutput
from tenure.projections.sql.store.files import OF_SNAPSHOTS
from tenure.projections.sql.store.output import Stored
from tenure.projections.state.jobs import Job
from tenure.schemas.errors import BadInput
from tenure.schemas.files import (
    MAX_BATCH_BYTES,
    MAX_BATCH_PIECES,
    MAX_FILES,
    PIECE_BYTES,
    FileKind,
    FolderSnapshot,
    find_listing_fault,
    format_bytes,
    is_digest,
    is_inner_path,
)
from tenure.schemas.http.files import (
    JobResults,
    ResultsPage,
    SnapshotLimits,
    SnapshotReceipt,
    SnapshotsDeleted,
    SnapshotView,
)
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.schemas.jobs import JobRequest
from tenure.schemas.notation import Reference, parse_reference
from tenure.schemas.units import MIB, Millis, format_duration, format_size
from tenure.schemas.wording import first_few
from tenure.services.api import checks
from tenure.services.api.auth.roles import Action, require_allowed
from tenure.services.api.backend import Backend
from tenure.services.api.checks import Wait, Whole
from tenure.services.api.replica.notifier import deadline_in, notified
from tenure.services.api.request import ApiRequest

POLL_SECONDS = 0.5  # This API is not notified of what another API stores.
TASKS_PER_PAGE = 200
MAX_PYTHON_PATHS = 200


class Senders(NamedTuple):
    """The hosts of a job's ended runs that are still sending, and those that never will."""

    awaited: list[LateOutput]
    lost: list[LateOutput]

    def lost_on(self, run: int) -> tuple[str, ...]:
        return tuple(part.host for part in self.lost if part.run == run)


@get("/snapshots", action=Action.SUBMIT)
async def get_snapshot_limits(request: ApiRequest) -> SnapshotLimits:
    """Get the limits on a snapshot, to refuse a folder that is too large before reading it."""
    return SnapshotLimits(request.backend.cluster.config.jobs.max_snapshot_mib * MIB, MAX_FILES)


@post("/snapshots", action=Action.SUBMIT, status_code=200)
async def add_snapshot(
    request: ApiRequest, data: JSONBody[FolderSnapshot], user: FromQuery[str | None] = None
) -> SnapshotReceipt:
    """Store a snapshot for your jobs. If pieces are missing, send them, and then this again."""
    backend, owner = request.backend, _owner(request, user)
    if fault := find_listing_fault(data.entries):
        raise BadInput(fault)
    folders = list(filter(None, (data.subfolder, *data.python_path)))
    if len(folders) > MAX_PYTHON_PATHS or not all(map(is_inner_path, folders)):
        raise BadInput(
            f"`subfolder` and `python_path` must be at most {MAX_PYTHON_PATHS} paths inside the "
            "snapshot. Correct them."
        )
    config = backend.cluster.config
    if (size := sum(each.size for each in data.entries)) > config.jobs.max_snapshot_mib * MIB:
        raise BadInput(
            f"the snapshot has {format_bytes(size)}, and the limit is "
            f"{format_size(config.jobs.max_snapshot_mib)} (max_snapshot). Leave data out of it."
        )
    return await backend.files.add_snapshot(owner, data, config, backend.follower.now())


@post("/snapshots/pieces", action=Action.SUBMIT, status_code=200)
async def add_snapshot_pieces(
    request: ApiRequest, data: JSONBody[list[bytes]], user: FromQuery[str | None] = None
) -> int:
    """Store pieces of a snapshot's files, and return their number."""
    await store_pieces(request.backend, _owner(request, user), OF_SNAPSHOTS, data)
    return len(data)


@get("/snapshots/stored", action=Action.SUBMIT)
async def list_snapshots(
    request: ApiRequest, file: FromQuery[str | None] = None, user: FromQuery[str | None] = None
) -> list[SnapshotView]:
    """List your snapshots, or those with a file whose name or path matches the pattern `file`."""
    backend, owner = request.backend, _owner(request, user)
    checks.check_text("file", file or "")
    needing, found = _jobs_by_snapshot(backend), []
    async for id, snapshot in backend.files.snapshots_of(owner):
        if file is None or _has_file(snapshot, file):
            sizes = [each.size for each in snapshot.entries if each.kind is not FileKind.FOLDER]
            found.append(
                SnapshotView(id, len(sizes), sum(sizes), tuple(sorted(needing[owner, id])))
            )
    return found


@post("/snapshots/delete", action=Action.DELETE_OUTPUT, status_code=200)
async def delete_snapshots(
    request: ApiRequest, data: JSONBody[list[str]], user: FromQuery[str | None] = None
) -> SnapshotsDeleted:
    """Delete your snapshots with these ids, and each stored file that no other snapshot has."""
    backend, owner, ids = request.backend, _owner(request, user), dict.fromkeys(data)
    for id in ids:
        if not (is_digest(id) and await backend.files.has_snapshot(owner, id)):
            raise NotFound(f"{owner} has no snapshot {id[:64]!r}. See `tenure snapshot list`.")
    await backend.follower.sync()
    needing = _jobs_by_snapshot(backend)
    if jobs := sorted({job for id in ids for job in needing[owner, id]}):
        raise Conflict(
            f"nothing was deleted, since jobs that have not ended need it: {first_few(jobs)}. "
            "Cancel those first, or wait for them."
        )
    return SnapshotsDeleted(tuple(ids), await backend.files.delete_snapshots(owner, set(ids)))


@get("/jobs/{id:str}/results", action=Action.READ_PRIVATE)
async def list_results(
    request: ApiRequest, id: FromPath[str], after: Whole = 0, wait: Wait = 0
) -> ResultsPage:
    """List the files that are kept of a job, or of an array's tasks from the place `after` on.

    With `wait`, it waits for a host that is still sending those of a run that has ended.
    """
    backend, first = request.backend, await request.backend.lookup.job_or_task(id)
    require_allowed(request.user, Action.READ_PRIVATE, first.request.user)
    is_array = first.array == first.id and parse_reference(id).task is None
    size = first.request.size if is_array else 1
    checks.check_range("after", after, most=size - 1)
    ids = range(first.id + after, first.id + min(size, after + TASKS_PER_PAGE))
    tasks = await backend.lookup.jobs(ids)
    is_live = any(task.ended is None for task in tasks)
    senders = await senders_after_waiting(backend, tasks, wait)
    if awaited := [part.host for each in senders.values() for part in each.awaited]:
        return ResultsPage((), after, awaited[0], is_live)
    found, count, stored = [], 0, await backend.files.jobs_with_results(ids)
    expired_before = backend.follower.now() - backend.cluster.config.jobs.keep_files
    for task in tasks:
        index, lost_on = task.index if is_array else None, senders[task.id].lost_on(task.runs)
        if task.ended is not None and task.ended < expired_before:
            found.append(JobResults(_reference(task), index, (), is_expired=True))
        elif task.id in stored or lost_on:
            kept = await backend.files.results(task.id)
            found.append(JobResults(_reference(task), index, kept.entries, kept.unsaved, lost_on))
            count += len(kept.entries)
        after += 1
        if count >= MAX_FILES:
            break
    return ResultsPage(tuple(found), after if after < size else None, is_live=is_live)


@post("/jobs/{id:str}/results/pieces", action=Action.READ_PRIVATE, status_code=200)
async def read_result_pieces(
    request: ApiRequest, id: FromPath[str], data: JSONBody[list[str]]
) -> list[bytes]:
    """Get the pieces with these digests, of the files that are kept of one job or task."""
    job = await request.backend.lookup.job_or_task(id)
    require_allowed(request.user, Action.READ_PRIVATE, job.request.user)
    check_digests(data)
    return await request.backend.files.read_pieces(job.request.user, [job.id], data)


@delete("/jobs/{id:str}/results", action=Action.DELETE_OUTPUT, status_code=200)
async def delete_results(request: ApiRequest, id: FromPath[str]) -> int:
    """Delete the files that are kept of a job or an array, and return their size in bytes."""
    selection = await request.backend.lookup.select(id)
    owner, ids = selection.first.request.user, range(selection.first.id, selection.jobs[-1].id + 1)
    require_allowed(request.user, Action.DELETE_OUTPUT, owner)
    if selection.live:
        raise Conflict(f"job {id} has not ended, and its runs need its files. Cancel it first.")
    senders = await senders_after_waiting(request.backend, selection.jobs, wait=0)
    if hosts := [part.host for each in senders.values() for part in each.awaited]:
        raise Conflict(f"{hosts[0]} is still sending the files of job {id}. Try again soon.")
    return await request.backend.files.delete_results(owner, ids)


async def require_snapshot(backend: Backend, request: JobRequest) -> None:
    """Refuse a job whose snapshot its owner has not stored. Otherwise that is kept for longer."""
    if not (request.command and request.command.snapshot):
        return
    if not (id := request.command.snapshot_id):
        raise BadInput("`snapshot` needs a `snapshot_id`. POST /v1/snapshots gives one.")
    if not await backend.files.renew_snapshot(request.user, id, backend.follower.now()):
        kept_for = format_duration(backend.cluster.config.jobs.keep_files)
        raise BadInput(
            f"{request.user} has no snapshot {id[:64]!r}. One is kept for {kept_for} after a job "
            "last needed it (keep_files), unless it is deleted. Take a new one, with --snapshot."
        )


async def expire_files(backend: Backend, now: Millis) -> None:
    needed = _jobs_by_snapshot(backend).keys()
    await backend.files.expire(needed, now, backend.cluster.config.jobs.keep_files)


def _jobs_by_snapshot(backend: Backend) -> defaultdict[tuple[str, str], set[int]]:
    """The live jobs and arrays, by the owner and the id of their snapshot."""
    found = defaultdict(set)
    for job in backend.cluster.live.values():
        if (command := job.request.command) and command.snapshot:
            found[job.request.user, command.snapshot_id].add(job.array or job.id)
    return found


def _has_file(snapshot: FolderSnapshot, pattern: str) -> bool:
    """The pattern may match the file or a folder above it, at any depth."""
    paths = [f"/{each.name}/" for each in snapshot.entries]
    return bool(fnmatch.filter(paths, f"*/{pattern.removeprefix('./').strip('/')}/*"))


async def senders_after_waiting(
    backend: Backend, jobs: Sequence[Job], wait: float
) -> dict[int, Senders]:
    """The senders of each job, once none is awaited or the time is up."""
    deadline = deadline_in(wait)
    with backend.notifier.subscribe(jobs[0].id) as changed:
        while True:
            late = await backend.late_output.of(jobs)
            found = {job.id: await _senders(backend, late[job.id]) for job in jobs}
            if not any(each.awaited for each in found.values()) or deadline_in(0) >= deadline:
                return found
            await notified(changed, min(deadline, deadline_in(POLL_SECONDS)))


async def _senders(backend: Backend, parts: list[LateOutput]) -> Senders:
    senders = Senders([], [])
    # The store records no end for output that was deleted, so there is then nothing to wait for.
    if parts and not await backend.output.space.removals(range(parts[0].job, parts[0].job + 1)):
        for part in parts:
            stored = await backend.output.stored_of(part.job, part.run, part.host)
            if stored is Stored.ALL:
                continue
            if backend.late_output.may_come(part):
                senders.awaited.append(part)
            elif stored is Stored.SOME or not await backend.late_output.was_never_launched(part):
                senders.lost.append(part)
    return senders


async def store_pieces(backend: Backend, owner: str, job: int, pieces: list[bytes]) -> None:
    sizes = list(map(len, pieces))
    is_too_much = len(sizes) > MAX_BATCH_PIECES or sum(sizes) > MAX_BATCH_BYTES
    if is_too_much or max(sizes, default=0) > PIECE_BYTES:
        raise BadInput(
            f"that is too much for one request. Send at most {MAX_BATCH_PIECES} pieces and "
            f"{MAX_BATCH_BYTES:,} bytes, with at most {PIECE_BYTES:,} in a piece."
        )
    config, now = backend.cluster.config, backend.follower.now()
    await backend.files.add_pieces(owner, job, pieces, config, now)


def check_digests(digests: list[str]) -> None:
    if len(digests) > MAX_BATCH_PIECES or not all(map(is_digest, digests)):
        raise BadInput(f"the digests are wrong. Give at most {MAX_BATCH_PIECES}, from a listing.")


def _owner(request: ApiRequest, user: str | None) -> str:
    if user is not None:
        checks.check_user(user)
        require_allowed(request.user, Action.SUBMIT, user)
    return user or request.user.user


def _reference(job: Job) -> str:
    return str(Reference(job.array or job.id, job.index))
