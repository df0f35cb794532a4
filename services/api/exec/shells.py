"""The routes that list and delete a user's shells, and save and restore their workspaces.

A shell is a job whose main process uploads its files before it is preempted, and downloads them in
its next run. Only its owner may read them.
"""

import re

from litestar import delete, get, post, put
from litestar.params import FromPath, FromQuery, JSONBody

from tenure.schemas.errors import BadInput
from tenure.schemas.http.exec import (
    ARCHIVE_PIECE_BYTES,
    MAX_SESSION_BYTES,
    ArchivePiece,
    SavedShell,
    ShellView,
)
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.services.api import checks
from tenure.services.api.auth.roles import Action, require_owner
from tenure.services.api.errors import Forbidden
from tenure.services.api.request import ApiRequest

SPARE_PIECES = 2  # Data that does not compress grows a little.


@get("/shells", action=Action.ENTER)
async def list_shells(request: ApiRequest) -> list[ShellView]:
    """List your shells that are saved, queued or running."""
    return list((await request.backend.shells_of(request.user.user)).values())


@delete("/shells/{name:str}", action=Action.ENTER, status_code=200)
async def forget_shell(request: ApiRequest, name: FromPath[str]) -> ShellView:
    """Delete everything that is saved of one of your shells."""
    shell = (await request.backend.shells_of(request.user.user)).get(name)
    if shell is None:
        raise NotFound(f"you have no shell {name[:70]!r}. `tenure shell --list` shows yours.")
    if shell.job is not None:
        raise Conflict(f"the shell {name} is job {shell.job}. Exit or cancel it first.")
    await request.backend.shells.forget(request.user.user, name)
    return shell


@get("/jobs/{id:str}/workspace", action=Action.ENTER)
async def get_workspace(request: ApiRequest, id: FromPath[str]) -> SavedShell | None:
    """Get the last save of the shell that this job runs, or null."""
    return await request.backend.shells.find(*await _shell_of(request, id))


@get("/jobs/{id:str}/workspace/pieces", action=Action.ENTER)
async def get_piece(
    request: ApiRequest, id: FromPath[str], archive: FromQuery[str], number: FromQuery[int]
) -> ArchivePiece:
    """Get one piece of a saved archive, which is a gzipped tar file."""
    user, name = await _shell_of(request, id)
    _check_archive(archive)
    checks.check_range("number", number)
    if piece := await request.backend.shells.piece(user, name, archive, number):
        return piece
    raise NotFound(f"the archive has no piece {number}. Fetch the workspace again.")


@post("/jobs/{id:str}/workspace/pieces", action=Action.ENTER, status_code=200)
async def add_piece(request: ApiRequest, id: FromPath[str], data: JSONBody[ArchivePiece]) -> int:
    """Store one piece of a new archive, and return its number. Only the shell's run may."""
    backend, (user, name) = request.backend, await _shell_to_save(request, id)
    _check_archive(data.archive)
    limit = backend.cluster.config.jobs.max_workspace_mib
    if not 0 <= data.number < limit + SPARE_PIECES or len(data.data) > ARCHIVE_PIECE_BYTES:
        raise BadInput(f"a workspace may take {limit} MB, in pieces of 1 MB. Send less.")
    await backend.shells.add_piece(user, name, data, backend.follower.now())
    return data.number


@put("/jobs/{id:str}/workspace", action=Action.ENTER)
async def save_workspace(request: ApiRequest, id: FromPath[str], data: JSONBody[SavedShell]) -> int:
    """Replace the last save, and return its number of pieces. Only the shell's run may."""
    backend, (user, name) = request.backend, await _shell_to_save(request, id)
    _check_archive(data.archive)
    if len(data.session) > MAX_SESSION_BYTES:
        raise BadInput(f"`session` is over {MAX_SESSION_BYTES:,} bytes. Export less.")
    if not await backend.shells.save(user, name, data, backend.follower.now()):
        raise Conflict("the store lacks pieces of the archive. Send them all first.")
    return data.pieces


async def _shell_of(request: ApiRequest, id: str) -> tuple[str, str]:
    """The owner and the name of the shell that this job runs."""
    job_request = (await request.backend.lookup.job_or_task(id)).request
    require_owner(request.user, job_request.user)
    if job_request.command is None or job_request.command.shell is None:
        raise NotFound(f"job {id} is not a shell. `tenure shell --list` shows yours.")
    return job_request.user, job_request.command.shell


async def _shell_to_save(request: ApiRequest, id: str) -> tuple[str, str]:
    """A run's credential ends with the run, so a lost run cannot overwrite its successor's save."""
    if request.user.job is None:
        raise Forbidden("only a shell's own run may save it. Use `tenure shell`.")
    return await _shell_of(request, id)


def _check_archive(archive: str) -> None:
    if not re.fullmatch("[0-9a-f]{1,64}", archive):
        raise BadInput("`archive` is not a valid name. Use up to 64 hexadecimal digits.")
