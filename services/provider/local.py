"""The local provider, which starts an agent with pretend GPUs on this machine for each host.

An agent outlives the leader that started it. Any later leader finds it again by its folder:

    posting.json   its host, API and token. The agent exits when this changes or is removed
    running        locked from before the agent starts until it has exited
    agent.log      what it prints
    state/         its state folder
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tenure.schemas.config.pools import TierHost
from tenure.schemas.errors import TenureError
from tenure.schemas.formats import Format
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import HostSpec
from tenure.schemas.http.credentials import without_credentials
from tenure.schemas.system.disk import atomic_write
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.blocking_call import until
from tenure.services.agent.former_hosts import kill_runs
from tenure.services.provider.joining import ApiAddress, HostTokens

ENTRY_POINT = "tenure.services.provider.local_agent"
EXIT_SECONDS = 30


class Posting(Frozen, frozen=True):
    host: HostSpec
    api: ApiAddress
    token: str
    accounts: AccountMode = AccountMode.SHARED


class LocalAgentFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.posting_file = path / "posting.json"
        self.log_file = path / "agent.log"
        self.state = path / "state"

    def posting(self) -> Posting | None:
        try:
            fields = msgspec.json.decode(self.posting_file.read_bytes())
            return Format.POSTING.read(fields, Posting, self.posting_file)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def write(self, posting: Posting) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(self.posting_file) as file:
            file.write(msgspec.json.encode(Format.POSTING.stamped(posting)))

    @contextmanager
    def try_lock(self) -> Iterator[int | None]:
        """The locked file, or None if an agent runs. A child that inherits it keeps the lock."""
        with (self.path / "running").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield None
            else:
                yield file.fileno()

    def is_unlocked(self) -> bool:
        with self.try_lock() as lock:
            return lock is not None


class LocalProvider:
    def __init__(
        self, folder: Path, tokens: HostTokens, api: Callable[[], ApiAddress], accounts: AccountMode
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
        folder, api = LocalAgentFolder(self._folder / host.name), self._api()
        if (posting := folder.posting()) is None:
            await self._tokens.revoke(host.name)  # A leader may have died before it saved one.
            token = await self._tokens.issue_first(host.name)
            spec = replace(host.tier.host, name=host.name, pool=host.pool)
            folder.write(Posting(spec, api, token or "", self._accounts))
        elif posting != (wanted := replace(posting, api=api, accounts=self._accounts)):
            folder.posting_file.unlink()  # An agent of 0.1.0 would miss a change of `accounts`.
            await _wait_for_exit(folder)
            folder.write(wanted)
        with folder.try_lock() as lock:
            if lock is not None:
                self._children[host.name] = _start(folder, lock)

    async def shrink(self, host: TierHost) -> None:
        folder = LocalAgentFolder(self._folder / host.name)
        if self.has(host):
            folder.posting_file.unlink(missing_ok=True)
            await _wait_for_exit(folder)
            await kill_runs(host.name, folder.state)
            await asyncio.to_thread(shutil.rmtree, folder.path)
        if child := self._children.pop(host.name, None):
            child.kill()  # It has ended, unless someone removed its folder.
            await until(lambda: child.poll() is not None)


def _start(folder: LocalAgentFolder, lock: int) -> subprocess.Popen[bytes]:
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


async def _wait_for_exit(folder: LocalAgentFolder) -> None:
    try:
        async with asyncio.timeout(EXIT_SECONDS):
            await until(folder.is_unlocked)
    except TimeoutError:
        raise TenureError(
            f"its agent has not exited after {EXIT_SECONDS} s. See {folder.log_file}"
        ) from None
