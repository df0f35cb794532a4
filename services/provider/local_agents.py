"""The provider that starts an agent on this machine for each host, whose GPUs are make-believe."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.config.pools import TierHost
from tenure.schemas.errors import TenureError
from tenure.schemas.http.credentials import without_credentials
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.former_hosts import kill_runs
from tenure.services.agent.health.shell import until
from tenure.services.provider.joining import Address, HostTokens
from tenure.services.provider.local_folder import LocalFolder, Posting

ENTRY_POINT = "tenure.services.provider.local_agent"
ENDING_SECONDS = 30


class LocalAgents:
    def __init__(
        self, folder: Path, tokens: HostTokens, api: Callable[[], Address], accounts: AccountMode
    ) -> None:
        self._folder = folder
        self._tokens = tokens
        self._api = api
        self._accounts = accounts
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def has(self, host: TierHost) -> bool:
        return (self._folder / host.name).exists()

    async def grow(self, host: TierHost) -> None:
        """An agent that runs already is left alone, unless the API or the accounts have changed."""
        folder, api = LocalFolder(self._folder / host.name), self._api()
        if (posting := folder.posting()) is None:
            await self._tokens.revoke(host.name)  # A leader may have died with one in hand.
            token = await self._tokens.issue_first(host.name)
            spec = replace(host.tier.host, name=host.name, pool=host.pool)
            folder.write(Posting(spec, api, token or "", self._accounts))
        elif posting != (wanted := replace(posting, api=api, accounts=self._accounts)):
            folder.posting_file.unlink()  # An older agent would not notice a field that it lacks.
            await _until_ended(folder)
            folder.write(wanted)
        with folder.claim() as lock:
            if lock is not None:
                self._children[host.name] = _start(folder, lock)

    async def shrink(self, host: TierHost) -> None:
        folder = LocalFolder(self._folder / host.name)
        if self.has(host):
            folder.posting_file.unlink(missing_ok=True)
            await _until_ended(folder)
            await kill_runs(host.name, folder.state)
            await asyncio.to_thread(shutil.rmtree, folder.path)
        if child := self._children.pop(host.name, None):
            child.kill()  # It has ended, unless someone removed its folder.
            await until(lambda: child.poll() is not None)


def _start(folder: LocalFolder, lock: int) -> subprocess.Popen[bytes]:
    with folder.log_file.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", ENTRY_POINT, str(folder.path)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            cwd="/",
            env=without_credentials(os.environ),
            pass_fds=[lock],
            start_new_session=True,
        )


async def _until_ended(folder: LocalFolder) -> None:
    try:
        async with asyncio.timeout(ENDING_SECONDS):
            await until(folder.is_vacant)
    except TimeoutError:
        raise TenureError(f"its agent does not end. See {folder.log_file}") from None
