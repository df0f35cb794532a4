"""The calls for snapshots and results. `transfers.py` does the work, and is loaded only for it."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tenure.schemas.http.job_options import Submission
from tenure.schemas.notation import JobId, parse_reference
from tenure.schemas.options.declarations import AnyPath
from tenure.services.client.base import BaseClient, request
from tenure.services.client.blocking import call

if TYPE_CHECKING:
    from tenure.schemas.http.files import Fetched

TRANSFER_RETRY_SECONDS = 30.0  # A long fetch outlasts a restart of the API.


class FileCalls(BaseClient):
    @call
    async def snapshot(self, folder: AnyPath = ".", *, user: str | None = None) -> str:
        """Store a snapshot of a folder as it is now, and return what `snapshot_id` takes."""
        from tenure.services.client.transfers import send_snapshot

        return await send_snapshot(Path(folder), user, self._ask, self._transport.block)

    @call
    async def fetch(self, job: JobId, folder: AnyPath, *, work: bool = False) -> "Fetched":
        """Copy a job's results into a folder. Each task of an array gets one, named by its index.

        With `work`, it copies what the job wrote in the copy of its snapshot instead.
        """
        from tenure.services.client.transfers import Fetch

        ask = partial(self._ask, retry_for=TRANSFER_RETRY_SECONDS)
        fetch = Fetch(Path(folder), work, ask, self._transport.block)
        return await fetch.run(str(parse_reference(job)), self._on_outage)

    @call
    async def delete_results(self, job: JobId) -> int:
        """Delete the files that are kept of an ended job or array, and return their bytes."""
        path = f"jobs/{parse_reference(job)}/results"
        return await self._ask(request("DELETE", path, slow=True), int)

    async def _with_snapshots(self, submissions: Iterable[Submission]) -> list[Submission]:
        """Store the snapshots that they lack, one for each folder and owner."""
        taken: dict[tuple[str, str | None], str] = {}
        completed = list(submissions)
        for place, each in enumerate(completed):
            if not each.snapshot:
                continue
            from tenure.services.client.editable_installs import with_editable_installs

            if not each.snapshot_id and (key := (each.folder, each.user)) not in taken:
                taken[key] = await FileCalls.snapshot(self, each.folder, user=each.user)
            id = each.snapshot_id or taken[each.folder, each.user]
            completed[place] = with_editable_installs(replace(each, snapshot_id=id))
        return completed
