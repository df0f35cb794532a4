"""The agent's state folder, from which a restarted agent carries on. Every call here blocks.

lock                       held by the one agent that uses the folder
launcher.log               errors of the launcher and the supervisors; normally empty
lingering/ACCOUNT          marks an account for which the agent turned on logind's lingering
shutting-down              marks a shutdown of the machine, until the next agent starts
tenure-images/             the images of suspended runs, unless [suspend] names a folder
trial/                     the runs of the trial of suspending, while the agent starts
suspends, suspends-gpus    the hardware and software with which that trial has passed
tokens/NAME                the host's own token, if it joined with a join token
hosts/NAME/state           the agent's id, its watermark, and the version of the whole folder
hosts/NAME/runs/JOB.RUN/   a run's folder, which supervisor/run_folder.py describes
hosts/NAME/gpus            the GPUs and NVLinks that the host has had
hosts/NAME/pcie            the best that each GPU's PCIe link has been
hosts/NAME/infiniband      the same for each InfiniBand port
hosts/NAME/*.faults        the slowdowns that have lasted, for each check
hosts/NAME/repair          the last repair that was started
hosts/NAME/repair.log      that repair's output
"""

import fcntl
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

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
LINGERING = "lingering"
SHUTDOWN_MARK = "shutting-down"


class _State(Frozen, frozen=True):
    agent: str
    watermark: Watermark = msgspec.field(name="floor")


@contextmanager
def lock_state_folder(folder: Path) -> Iterator[None]:
    refuse_newer(folder)
    with ExitStack() as stack:
        with _explain_os_errors(folder):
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
            (folder / SHUTDOWN_MARK).unlink(missing_ok=True)
        yield


def refuse_newer(folder: Path) -> None:
    """Raises if a newer release wrote any host's state: misread records would get runs killed."""
    with _explain_os_errors(folder):
        for path in folder.glob("hosts/*/state"):
            with suppress(ValueError):  # A damaged file is reported when its host is opened.
                Format.STATE_FOLDER.read(read_slot(path), _State, path.parent)


def host_names(folder: Path) -> set[str]:
    return {path.name for path in (folder / "hosts").iterdir()}


class HostFolder:
    def __init__(self, state_folder: Path, host: str) -> None:
        self.path = state_folder / "hosts" / host
        self._runs = self.path / "runs"
        self._shutdown_mark = state_folder / SHUTDOWN_MARK

    def is_shutting_down(self) -> bool:
        return os.access(self._shutdown_mark, os.F_OK)

    def open(self) -> tuple[str, Watermark]:
        """Returns the agent's id and watermark. The id is new if the runs' records were lost."""
        with _explain_os_errors(self.path):
            state = self._read() if self._runs.exists() else None
            if state is None:
                self.path.mkdir(exist_ok=True)
                self._write(state := _State(uuid.uuid4().hex, Watermark()))
                self._runs.mkdir(exist_ok=True)
                sync_folders(self.path, self.path.parent, self.path.parent.parent)
            return state.agent, state.watermark

    def runs(self) -> list[RunId]:
        names = (re.fullmatch(r"([0-9]+)\.([0-9]+)", path.name) for path in self._runs.glob("*"))
        return sorted(RunId(int(name[1]), int(name[2])) for name in names if name)

    def folder_of(self, id: RunId) -> RunFolder:
        return RunFolder(self._runs / f"{id.job}.{id.run}")

    def forget(self, agent: str, watermark: Watermark, ids: Iterable[RunId]) -> None:
        with _explain_os_errors(self.path):
            self._write(_State(agent, watermark))
            for id in ids:
                self.folder_of(id).delete()

    def switch_cluster(self, agent: str, old: Watermark, new: Watermark) -> str:
        """Deletes every record, and returns the id that the agent has from now on."""
        if old.cluster:  # If the agent goes back there, it must not be trusted with its old runs.
            agent = uuid.uuid4().hex
        self.forget(agent, Watermark(), self.runs())
        with _explain_os_errors(self.path):
            sync_folders(self._runs)
            if old.cluster:  # A restored cluster reuses the numbers of repairs.
                write_slot(self.path / "repair", {}, durable=True)
            self._write(_State(agent, new))
        return agent

    def _read(self) -> _State | None:
        path = self.path / "state"
        try:
            fields = read_slot(path)
            return None if fields is None else Format.STATE_FOLDER.read(fields, _State, self.path)
        except ValueError as error:
            raise TenureError(
                f"{path} is damaged. Delete it and start again: the host's jobs will be requeued."
            ) from error

    def _write(self, state: _State) -> None:
        write_slot(self.path / "state", Format.STATE_FOLDER.stamped(state), durable=True)


@contextmanager
def _explain_os_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"cannot use the state folder {folder}: {error.strerror}. "
            "Check that it is a folder that this user can write, on a disk with free space."
        ) from error
