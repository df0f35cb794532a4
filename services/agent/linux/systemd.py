"""What the agent needs from systemd, on a machine that runs it: a scope for runs, and lingering."""

import asyncio
import logging
import os
import pwd
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tenure.schemas.system.accounts import own_account
from tenure.services.agent.linux.kernel_files import read_text
from tenure.services.agent.supervisor.accounts import agent_path
from tenure.services.agent.supervisor.scripts import Script, execute

BOOTED_MARK = Path("/run/systemd/system")  # This is the test that sd_booted(3) makes.
COMMAND_TIMEOUT_SECONDS = 20

UNIT = "tenure-runs.scope"
HOLDER = "holder"  # This cgroup, under the scope, has the process that keeps the scope alive.
_PROPERTIES = (
    "Delegate=yes",
    "TasksMax=infinity",
    "KillMode=process",  # Stopping the unit must not signal jobs behind their supervisors' backs.
    "Before=tenure-shutdown.service",  # At a shutdown, runs keep their limits through their grace.
)

LINGER_FOLDER = Path("/var/lib/systemd/linger")
IDLE_SECONDS = 3600.0  # Lingering stays on this long after a launch, so short jobs do not flip it.
SWEEP_SECONDS = 600.0

logger = logging.getLogger(__name__)


def is_booted() -> bool:
    return BOOTED_MARK.is_dir()


def delegated_cgroup(tree: Path) -> Path:
    """Returns the cgroup of the runs' scope, and starts the scope if need be. It blocks.

    systemd owns the rest of the tree, and may turn off any controller that no unit asks for. Runs
    cannot be in the agent's own unit, or that could not restart while they go on. All the agents of
    a machine share the scope.
    """
    if not (path := _scope_path()):
        properties = (f"--property={each}" for each in _PROPERTIES)
        # A scope ends with its last process, so one sleeps in it between runs.
        sleeper = "setsid", "--fork", "sleep", "infinity"
        try:
            _run("systemd-run", "--scope", "--collect", f"--unit={UNIT}", *properties, *sleeper)
        except OSError:
            if not _scope_path():  # Otherwise another agent has just started it.
                raise
        if not (path := _scope_path()):
            raise OSError(f"{UNIT} has no cgroup")
    scope = tree / path
    # The kernel hands controllers down only from a cgroup that has no processes.
    (scope / HOLDER).mkdir(exist_ok=True)
    for pid in (scope / "cgroup.procs").read_text().split():
        (scope / HOLDER / "cgroup.procs").write_text(pid)
    return scope


def _scope_path() -> str:
    return _run("systemctl", "show", "--property=ControlGroup", "--value", UNIT).lstrip("/")


class Lingering:
    """Keeps logind from cleaning up after an account while that account's jobs run.

    A job is not a login session. So when its owner's last session ends, logind removes their files
    in /dev/shm, which data loaders need, and /run/user/UID, which Podman needs. It does neither for
    an account that lingers. The agent turns lingering on for a launch, and off once the account has
    been idle for a while. `folder` has a file for each such account, touched at each launch, so
    lingering that someone else turned on is left alone.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()

    async def enable(self, account: str | None) -> None:
        """Call it before each launch. None means the agent's own account."""
        if is_booted():
            await asyncio.to_thread(self._enable, account or own_account())

    async def run(self) -> None:
        while is_booted():
            await asyncio.to_thread(self.disable_for_accounts_idle_for, IDLE_SECONDS)
            await asyncio.sleep(SWEEP_SECONDS)

    def _enable(self, account: str) -> None:
        uid = _uid_of(account)
        if not uid or (uid == os.geteuid() and _is_in_login_slice(os.getpid(), uid)):
            return  # logind spares root, and the agent's own session lasts as long as its jobs.
        try:
            with self._lock:
                lingers, mark = (LINGER_FOLDER / account).exists(), self._folder / account
                if mark.exists() or not lingers:
                    self._folder.mkdir(exist_ok=True)
                    mark.touch()
                if not lingers:
                    _run("loginctl", "--no-ask-password", "enable-linger", str(uid))
                    # logind only queues the job that makes /run/user/UID. This waits for it.
                    unit = f"user-runtime-dir@{uid}.service"
                    with suppress(OSError):
                        _run("systemctl", "--no-ask-password", "start", unit)
        except OSError as error:
            logger.warning(
                "the jobs of %s lose their files in /dev/shm if that account logs out here: %s. "
                "As root, run `loginctl enable-linger %s`.",
                *(account, error, account),
            )

    def disable_for_accounts_idle_for(self, seconds: float) -> None:
        for mark in self._folder.glob("*"):
            with self._lock, suppress(OSError):  # The next sweep tries again.
                uid, idle_seconds = _uid_of(mark.name), time.time() - mark.stat().st_mtime
                if uid and idle_seconds >= seconds and not _may_have_runs(uid):
                    _run("loginctl", "--no-ask-password", "disable-linger", str(uid))
                    mark.unlink()


def _uid_of(account: str) -> int | None:
    try:
        return pwd.getpwnam(account).pw_uid
    except (KeyError, ValueError):
        return None


def _may_have_runs(uid: int) -> bool:
    """Whether the account has a process outside its login sessions, as a run of any agent is."""
    processes = psutil.process_iter(["uids"])
    pids = (each.pid for each in processes if each.info["uids"] and each.info["uids"].real == uid)
    return not all(_is_in_login_slice(pid, uid) for pid in pids)


def _is_in_login_slice(pid: int, uid: int) -> bool:
    return f"/user-{uid}.slice/" in read_text(Path(f"/proc/{pid}/cgroup"))


def _run(*argv: str) -> str:
    """Returns the last line that a command printed. Raises OSError if it fails."""
    script = Script(argv[0], list(argv), {"PATH": agent_path()}, COMMAND_TIMEOUT_SECONDS)
    failure, line = execute(script)
    if failure:
        raise OSError(f"{script.title} failed: {line or f'it {failure}'}")
    return line
