"""The routes by which an agent gets the files that a run starts with, and stores those it left."""

from litestar import get, post
from litestar.params import FromPath, FromQuery, JSONBody
from msgspec.structs import replace

from tenure.projections.sql.store.files import OF_SNAPSHOTS
from tenure.projections.state.jobs import Job
from tenure.schemas.errors import BadInput
from tenure.schemas.files import (
    WORK,
    Entry,
    FileKind,
    FolderSnapshot,
    ResultsChange,
    find_listing_fault,
    laid_over,
    seen_by,
)
from tenure.schemas.http.files import ResultsReceipt, RunFiles
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.schemas.jobs import Outcome
from tenure.schemas.options.kinds import MAX_PATH_LENGTH
from tenure.schemas.units import MIB
from tenure.services.api import checks
from tenure.services.api.auth.roles import Action
from tenure.services.api.backend import Backend
from tenure.services.api.checks import Wait
from tenure.services.api.jobs.files import check_digests, senders_after_waiting, store_pieces
from tenure.services.api.request import ApiRequest

NANOSECONDS_PER_MILLISECOND = 1_000_000


@get("/agent/{host:str}/jobs/{id:int}/files", action=Action.BE_AGENT)
async def get_run_files(
    request: ApiRequest, host: FromPath[str], id: FromPath[int], wait: Wait = 0
) -> RunFiles:
    """Get the listing that a run starts with on this host: its snapshot, and the job's results."""
    backend = request.backend
    job, rank = await _placed_on(backend, id, host)
    senders = (await senders_after_waiting(backend, [job], wait))[id]
    if earlier := [part.host for part in senders.awaited if part.run < job.runs]:
        return RunFiles(awaited=earlier[0])
    kept, snapshot = await backend.files.results(id), await _snapshot_of(backend, job)
    submitted = job.submitted * NANOSECONDS_PER_MILLISECOND
    code = (
        replace(each, path=WORK + b"/" + each.path, modified_ns=submitted, run=0)
        for each in snapshot.entries
    )
    return RunFiles(
        tuple(laid_over(code, seen_by(kept.entries, rank))),
        snapshot.subfolder,
        kept.unsaved,
        kept.commit,
        lost_on=senders.lost_on(job.runs - 1),
        python_path=snapshot.python_path,
    )


@post("/agent/{host:str}/jobs/{id:int}/files/pieces", action=Action.BE_AGENT, status_code=200)
async def read_run_pieces(
    request: ApiRequest, host: FromPath[str], id: FromPath[int], data: JSONBody[list[str]]
) -> list[bytes]:
    """Get the pieces with these digests, for a job that is placed on this host."""
    job, _ = await _placed_on(request.backend, id, host)
    check_digests(data)
    return await request.backend.files.read_pieces(job.request.user, [id, OF_SNAPSHOTS], data)


@post("/agent/{host:str}/jobs/{id:int}/commit", action=Action.BE_AGENT, status_code=204)
async def note_commit(
    request: ApiRequest, host: FromPath[str], id: FromPath[int], data: JSONBody[str]
) -> None:
    """Report that a run found another commit in its folder than the last run did."""
    job, _ = await _placed_on(request.backend, id, host)
    checks.check_text("the commit", data)
    await request.backend.files.note_commit(job.request.user, id, job.runs, data)


@post("/agent/{host:str}/jobs/{id:int}/results", action=Action.BE_AGENT, status_code=200)
async def change_results(
    request: ApiRequest, host: FromPath[str], id: FromPath[int], data: JSONBody[ResultsChange]
) -> ResultsReceipt:
    """Store what a run did to the job's files on this host. Repeat it until nothing is lacking."""
    backend = request.backend
    job, rank = await _ran_on(backend, id, data.run, host)
    if fault := find_listing_fault(data.added):
        raise BadInput(fault)
    if unsaved := data.unsaved:
        checks.check_text("unsaved", str(unsaved), 2 * MAX_PATH_LENGTH)
        unsaved = replace(unsaved, run=data.run, host=host)
    added = tuple(_written_by(each, data.run, rank) for each in data.added)
    limit = backend.cluster.config.jobs.max_results_mib * MIB
    change = replace(data, added=added, unsaved=unsaved)
    return await backend.files.change_results(job.request.user, id, job.runs, change, limit)


@post("/agent/{host:str}/jobs/{id:int}/results/pieces", action=Action.BE_AGENT, status_code=204)
async def add_result_pieces(
    request: ApiRequest,
    host: FromPath[str],
    id: FromPath[int],
    run: FromQuery[int],
    data: JSONBody[list[bytes]],
) -> None:
    """Store pieces of the files that a run left on this host."""
    job, _ = await _ran_on(request.backend, id, run, host)
    await store_pieces(request.backend, job.request.user, id, data)


@get("/agent/{host:str}/jobs/{id:int}/leaving", action=Action.BE_AGENT)
async def is_host_leaving(request: ApiRequest, host: FromPath[str], id: FromPath[int]) -> bool:
    """Say whether the host may go once this job's run has left it, so its results must come first.

    That is so if it drains, or if its pool grew it and no preemptor waits for the run's GPUs.
    """
    run = (await request.backend.lookup.job(id)).run
    if not (run and host in run.hosts):
        return False
    found = request.backend.cluster.hosts[host]
    return bool(found.drains or (found.tier and run.stopping_as is not Outcome.PREEMPTED))


def _written_by(entry: Entry, run: int, rank: int) -> Entry:
    """A folder has one version for all ranks, so that any of them can delete it."""
    return replace(entry, run=run, rank=0 if entry.kind is FileKind.FOLDER else rank)


async def _snapshot_of(backend: Backend, job: Job) -> FolderSnapshot:
    command = job.request.command
    if not (command and command.snapshot):
        return FolderSnapshot(())
    if snapshot := await backend.files.snapshot(job.request.user, command.snapshot_id):
        return snapshot
    raise BadInput(f"job {job.id}'s snapshot is not in the store. Submit it again.")


async def _placed_on(backend: Backend, id: int, host: str) -> tuple[Job, int]:
    """The job, and the host's rank in its current run."""
    job = await backend.lookup.job(id)
    await backend.follower.wait_for(lambda: job.run and host in job.run.hosts)
    if not (job.run and host in job.run.hosts):
        raise NotFound(f"job {id} is not assigned to {host}. Fetch the assignment again.")
    return job, job.run.hosts.index(host)


async def _ran_on(backend: Backend, id: int, run: int, host: str) -> tuple[Job, int]:
    """The job, and the host's rank in a run whose files no later run has started without."""
    checks.check_range("run", run, least=1)
    job = await backend.lookup.job(id)
    if run > job.runs:
        await backend.follower.sync()
    runs = await backend.lookup.runs(id, range(run, min(run, job.runs) + 1))
    hosts = [member.host for each in runs for member in each.members]
    if host not in hosts:
        raise NotFound(f"job {id} had no run {run} on {host}.")
    late = (await backend.late_output.of([job]))[id] if run < job.runs else ()
    if any((part.run, part.host, part.agent) == (run, host, "") for part in late):
        raise Conflict(f"its host was lost, and run {run + 1} has gone on without them.")
    return job, hosts.index(host)
