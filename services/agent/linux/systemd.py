"""Runs systemd's own commands. Every call here blocks."""

import asyncio
import logging
import os
import pwd
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from tenure.schemas.system.accounts import own_account
from tenure.services.agent.linux.kernel_files import read_text
from tenure.services.agent.supervisor.accounts import PLAIN_PATH
from tenure.services.agent.supervisor.scripts import last_line

BOOTED_MARK = Path("/run/systemd/system")  # as sd_booted(3) tests it
ANSWER_SECONDS = 20


def is_booted() -> bool:
    return BOOTED_MARK.is_dir()


def call(*argv: str) -> str:
    """Give the last line that it printed. Raises OSError if it fails."""
    # Not a pipe, which a process that the command leaves running would hold open.
    with TemporaryFile() as output:
        try:
            code = subprocess.call(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env={"PATH": os.environ.get("PATH", PLAIN_PATH)},
                timeout=ANSWER_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"{argv[0]} gave no answer in {ANSWER_SECONDS} s") from None
        output.seek(0)
        said = last_line(output.read())
    if code:
        raise OSError(f"{argv[0]} failed: {said}")
    return said


# MERGED: The scope that systemd delegates to the agent for its runs. Every call here blocks.
# MERGED:
# MERGED: systemd owns the rest of the cgroup tree, and may switch off any controller that no unit asks for.
# MERGED: The runs are not below the agent's own unit, which could then not be restarted while they go on.

UNIT = "tenure-runs.scope"
HOLDER = "holder"
_PROPERTIES = (
    "Delegate=yes",
    "TasksMax=infinity",
    "KillMode=process",  # Stopping the unit must not signal jobs unknown to their supervisors.
)


def delegated_cgroup(tree: Path) -> Path:
    """The scope's cgroup, with no process of its own. All of a machine's agents share it."""
    if not (place := _place()):
        properties = (f"--property={each}" for each in _PROPERTIES)
        # A scope ends with its last process, so one sleeps in it between runs.
        sleeper = "setsid", "--fork", "sleep", "infinity"
        try:
            call("systemd-run", "--scope", "--collect", f"--unit={UNIT}", *properties, *sleeper)
        except OSError:
            if not _place():  # Otherwise another agent has just started it.
                raise
        if not (place := _place()):
            raise OSError(f"{UNIT} has no cgroup")
    scope = tree / place
    # The kernel hands controllers down only from a cgroup that has no processes.
    (scope / HOLDER).mkdir(exist_ok=True)
    for pid in (scope / "cgroup.procs").read_text().split():
        (scope / HOLDER / "cgroup.procs").write_text(pid)
    return scope


def _place() -> str:
    return call("systemctl", "show", "--property=ControlGroup", "--value", UNIT).lstrip("/")


# MERGED: Keeps logind from clearing up after an account while that account's jobs run.
# MERGED:
# MERGED: A job is no login session. So when its owner's last session ends, logind removes the account's
# MERGED: files in /dev/shm, which data loaders need, and /run/user/UID, which Podman needs. It does neither
# MERGED: for an account that lingers. The agent turns lingering on, and turns it off again once the account
# MERGED: has been idle for a while. It leaves alone an account for which someone else turned it on.

LINGER_FOLDER = Path("/var/lib/systemd/linger")
IDLE_SECONDS = 3600.0  # since its last launch, so that short jobs do not switch it on and off
SWEEP_SECONDS = 600.0

logger = logging.getLogger(__name__)


class Lingering:
    """`folder` has a file for each account that the agent made linger, touched at each launch."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()

    async def keep(self, account: str | None) -> None:
        """Call it before each launch. None is the agent's own account."""
        if is_booted():
            await asyncio.to_thread(self._keep, account or own_account())

    async def run(self) -> None:
        while is_booted():
            await asyncio.to_thread(self._sweep)
            await asyncio.sleep(SWEEP_SECONDS)

    def _keep(self, account: str) -> None:
        uid = _uid_of(account)
        if not uid or (uid == os.geteuid() and _is_logged_in(os.getpid(), uid)):
            return  # Root is never cleared up, and the agent's own session lasts for its jobs.
        try:
            with self._lock:
                lingers, mark = (LINGER_FOLDER / account).exists(), self._folder / account
                if mark.exists() or not lingers:
                    self._folder.mkdir(exist_ok=True)
                    mark.touch()
                if not lingers:
                    call("loginctl", "--no-ask-password", "enable-linger", str(uid))
                    # logind only queues the job that makes /run/user/UID. This waits for it.
                    unit = f"user-runtime-dir@{uid}.service"
                    with suppress(OSError):
                        call("systemctl", "--no-ask-password", "start", unit)
        except OSError as error:
            logger.warning(
                "the jobs of %s lose their files in /dev/shm if that account logs out here: %s. "
                "As root, run `loginctl enable-linger %s`.",
                *(account, error, account),
            )

    def _sweep(self) -> None:
        for mark in self._folder.glob("*"):
            with self._lock, suppress(OSError):  # The next sweep tries again.
                uid = _uid_of(mark.name)
                if uid and time.time() - mark.stat().st_mtime >= IDLE_SECONDS and not _works(uid):
                    call("loginctl", "--no-ask-password", "disable-linger", str(uid))
                    mark.unlink()


def _uid_of(account: str) -> int | None:
    try:
        return pwd.getpwnam(account).pw_uid
    except (KeyError, ValueError):
        return None


def _works(uid: int) -> bool:
    """Whether it has a process that logind does not know of, as any agent's run is."""
    processes = psutil.process_iter(["uids"])
    pids = (each.pid for each in processes if each.info["uids"] and each.info["uids"].real == uid)
    return not all(_is_logged_in(pid, uid) for pid in pids)


def _is_logged_in(pid: int, uid: int) -> bool:
    return f"/user-{uid}.slice/" in read_text(Path(f"/proc/{pid}/cgroup"))
