"""What an agent keeps on disk. Every call here blocks.

lock                       held by the one agent that uses the folder
launcher.log               faults of the launcher and the supervisors; normally empty
lingering/ACCOUNT          marks an account for which the agent turned on logind's lingering
hosts/NAME/state           a slot: the agent's id, its floor, and the version of the whole folder
hosts/NAME/runs/JOB.RUN/   a run's folder
hosts/NAME/gpus            the GPUs and NVLinks that the host has had
hosts/NAME/repair          a slot: the last repair that was begun
hosts/NAME/repair.log      what that repair wrote
"""

import fcntl
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tenure.schemas.errors import TenureError, Unavailable
from tenure.schemas.formats import Format
from tenure.schemas.frozen import Frozen
from tenure.services.agent.reconciler import RunId, Watermark
from tenure.services.agent.supervisor.run_folder import (
    RunFolder,
    read_slot,
    sync_folders,
    write_slot,
)

LAUNCHER_LOG = "launcher.log"


class _State(Frozen, frozen=True):
    agent: str
    floor: Watermark


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    refuse_newer(folder)
    with ExitStack() as stack:
        with _usable(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / "hosts").mkdir(mode=0o700, exist_ok=True)
            lock = stack.enter_context((folder / "lock").open("a"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TenureError(
                    f"another agent is using the state folder {folder}. Stop that one first: "
                    "its jobs will go on, and this one will adopt them."
                ) from None
        yield


def refuse_newer(folder: Path) -> None:
    """Of any host, a former one too: runs whose records were misread would be killed."""
    with _usable(folder):
        for path in folder.glob("hosts/*/state"):
            with suppress(ValueError):  # Damage is told of when that host is opened.
                Format.STATE_FOLDER.read(read_slot(path), _State, path.parent)


def host_names(folder: Path) -> set[str]:
    return {path.name for path in (folder / "hosts").iterdir()}


class HostFolder:
    def __init__(self, folder: Path, host: str) -> None:
        self.path = folder / "hosts" / host
        self._runs = self.path / "runs"

    def open(self) -> tuple[str, Watermark]:
        """The agent's id and floor. Without its folder of runs, it is a new agent."""
        with _usable(self.path):
            state = self._read() if self._runs.exists() else None
            if state is None:
                self.path.mkdir(exist_ok=True)
                state = self._write(_State(uuid.uuid4().hex, Watermark()))
                self._runs.mkdir(exist_ok=True)
                sync_folders(self.path, self.path.parent, self.path.parent.parent)
            return state.agent, state.floor

    def runs(self) -> list[RunId]:
        names = (re.fullmatch(r"([0-9]+)\.([0-9]+)", path.name) for path in self._runs.glob("*"))
        return sorted(RunId(int(name[1]), int(name[2])) for name in names if name)

    def folder_of(self, id: RunId) -> RunFolder:
        return RunFolder(self._runs / f"{id.job}.{id.run}")

    def forget(self, agent: str, floor: Watermark, ids: Iterable[RunId]) -> None:
        with _usable(self.path):
            self._write(_State(agent, floor))
            for id in ids:
                self.folder_of(id).delete()

    def enter(self, agent: str, old: Watermark, new: Watermark) -> str:
        """Give the id from now on. A cluster that it leaves must not know it if it comes back."""
        if old.cluster:
            agent = uuid.uuid4().hex
        self.forget(agent, Watermark(), self.runs())
        with _usable(self.path):
            sync_folders(self._runs)
            if old.cluster:  # A restored cluster numbers its repairs again.
                write_slot(self.path / "repair", {}, durable=True)
            return self._write(_State(agent, new)).agent

    def _read(self) -> _State | None:
        path = self.path / "state"
        try:
            fields = read_slot(path)
            return None if fields is None else Format.STATE_FOLDER.read(fields, _State, self.path)
        except ValueError as error:
            raise TenureError(
                f"{path} is damaged. Delete it and start again: the host's jobs will be requeued."
            ) from error

    def _write(self, state: _State) -> _State:
        write_slot(self.path / "state", Format.STATE_FOLDER.stamped(state), durable=True)
        return state


@contextmanager
def _usable(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"cannot use the state folder {folder}: {error.strerror}. "
            "See that it is a folder that this user can write, on a disk with free space."
        ) from error
