"""The agent's calls for jobs' snapshots and results. They always go through the API."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from tenure.schemas.files import ResultsChange
from tenure.schemas.http.files import ResultsReceipt, RunFiles
from tenure.schemas.system.retry import retry

WAIT_SECONDS = 20


class FilesLink:
    """Each call goes on through an outage, and raises `Rejected` if the API refuses it."""

    def __init__(self, call: Callable[[str, str, object], Awaitable[bytes]]) -> None:
        self._call = call

    async def listing(self, host: str, job: int) -> RunFiles:
        """It waits until the hosts of earlier runs have sent their files, or are lost."""
        while True:
            reply = await self._ask("GET", host, job, f"files?wait={WAIT_SECONDS}")
            if not (listing := msgspec.json.decode(reply, type=RunFiles)).awaited:
                return listing

    async def pieces(self, host: str, job: int, digests: list[str]) -> list[bytes]:
        reply = await self._ask("POST", host, job, "files/pieces", digests)
        return msgspec.json.decode(reply, type=list[bytes])

    async def change_results(self, host: str, job: int, change: ResultsChange) -> ResultsReceipt:
        reply = await self._ask("POST", host, job, "results", change)
        return msgspec.json.decode(reply, type=ResultsReceipt)

    async def add_pieces(self, host: str, job: int, run: int, pieces: list[bytes]) -> None:
        await self._ask("POST", host, job, f"results/pieces?run={run}", pieces)

    async def is_host_leaving(self, host: str, job: int) -> bool:
        return msgspec.json.decode(await self._ask("GET", host, job, "leaving"), type=bool)

    async def note_commit(self, host: str, job: int, commit: str) -> None:
        await self._ask("POST", host, job, "commit", commit)

    async def _ask(self, method: str, host: str, job: int, path: str, body: object = None) -> bytes:
        return await retry(partial(self._call, method, f"agent/{host}/jobs/{job}/{path}", body))
