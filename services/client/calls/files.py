"""The calls for snapshots and results. `transfers.py` does the work, and is loaded only for it."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tenure.schemas.http.job_options import Rerun, Submission
from tenure.schemas.http.jobs import JobView
from tenure.schemas.notation import JobId
from tenure.schemas.options.declarations import AnyPath
from tenure.services.client.base import BaseClient, request
from tenure.services.client.blocking import call
from tenure.services.client.commits import find_commit
from tenure.services.client.names import id_of

if TYPE_CHECKING:
    from tenure.schemas.http.files import Fetched, SnapshotsDeleted, SnapshotView

TRANSFER_RETRY_SECONDS = 30.0  # A long fetch outlasts a restart of the API.


class FileCalls(BaseClient):
    @call
    async def snapshot(self, folder: AnyPath = ".", *, user: str | None = None) -> str:
        """Store a snapshot of a folder as it is now, and return what `snapshot_id` takes."""
        return await self._store_snapshot(folder, (), user)

    @call
    async def snapshots(
        self, file: str | None = None, *, user: str | None = None
    ) -> "list[SnapshotView]":
        """Your stored snapshots, or those with a file that matches a pattern such as `*.pem`."""
        from tenure.schemas.http.files import SnapshotView

        asked = request("GET", "snapshots/stored", slow=True, file=file, user=user)
        return await self._ask(asked, list[SnapshotView])

    @call
    async def delete_snapshots(self, *ids: str, user: str | None = None) -> "SnapshotsDeleted":
        """Delete snapshots that no live job needs, and each file that no other snapshot has."""
        from tenure.schemas.http.files import SnapshotsDeleted

        asked = request("POST", "snapshots/delete", ids, slow=True, user=user)
        return await self._ask(asked, SnapshotsDeleted)

    @call
    async def fetch(self, job: JobId, folder: AnyPath, *, work: bool = False) -> "Fetched":
        """Copy a job's results into a folder. Each task of an array gets one, named by its index.

        With `work`, it copies what the job wrote in the copy of its snapshot instead.
        """
        from tenure.services.client.transfers import Fetch

        ask = partial(self._ask, retry_for=TRANSFER_RETRY_SECONDS)
        fetch = Fetch(Path(folder), work, ask, self._transport.block)
        return await fetch.run(await id_of(self, job), self._on_outage)

    @call
    async def delete_results(self, job: JobId) -> int:
        """Delete the files that are kept of an ended job or array, and return their bytes."""
        path = f"jobs/{await id_of(self, job, unique=True)}/results"
        return await self._ask(request("DELETE", path, slow=True), int)

    async def _with_snapshots(self, submissions: Iterable[Submission]) -> list[Submission]:
        """Store the snapshots that they lack. Those that are alike share one."""
        taken: dict[tuple[str, frozenset[str], str | None], str] = {}
        completed = list(submissions)
        for place, each in enumerate(completed):
            if each.snapshot and not each.snapshot_id:
                commands = each.command, *(role.command for role in (each.roles or {}).values())
                key = each.folder, _programs(each.folder, commands), each.user
                taken[key] = taken.get(key) or await self._store_snapshot(*key)
                completed[place] = replace(each, snapshot_id=taken[key])
        return completed

    async def _with_code_of_now(self, rerun: Rerun, path: str) -> Rerun:
        """A rerun keeps the old job's snapshot, unless it asks for one itself."""
        old = await self._ask(request("GET", path), JobView)
        keeps_snapshot = rerun.snapshot is None and old.options and old.options.snapshot
        if rerun.snapshot_id or keeps_snapshot or not (folder := rerun.folder or old.folder):
            return rerun
        rerun = replace(rerun, commit=rerun.commit or find_commit(folder))
        if not rerun.snapshot:
            return rerun
        programs = _programs(folder, (old.command, *(role.command for role in old.roles)))
        return replace(rerun, snapshot_id=await self._store_snapshot(folder, programs, None))

    async def _store_snapshot(
        self, folder: AnyPath, programs: Iterable[str], user: str | None
    ) -> str:
        from tenure.services.client.transfers import send_snapshot

        return await send_snapshot(Path(folder), programs, user, self._ask, self._transport.block)


def _programs(folder: str, commands: Iterable[Sequence[str] | None]) -> frozenset[str]:
    first_words = (argv[0] for argv in commands if argv)
    return frozenset(str(Path(folder, each)) if "/" in each else each for each in first_words)
