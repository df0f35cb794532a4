"""The folder of one local agent, through which any leader on this machine finds it again.

posting.json   what the agent is to be; it ends when this changes or goes
running        locked from before the agent starts until it has ended
agent.log      what it prints
state/         its state folder
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tenure.schemas.formats import Format
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import HostSpec
from tenure.schemas.system.disk import atomic_write
from tenure.services.agent.account_mode import AccountMode
from tenure.services.provider.joining import Address


class Posting(Frozen, frozen=True):
    host: HostSpec
    api: Address
    token: str
    accounts: AccountMode = AccountMode.SHARED


class LocalFolder:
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
    def claim(self) -> Iterator[int | None]:
        """None if an agent runs. Else the lock, which lasts in a child that inherits it."""
        with (self.path / "running").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield None
            else:
                yield file.fileno()

    def is_vacant(self) -> bool:
        with self.claim() as lock:
            return lock is not None
