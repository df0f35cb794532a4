"""CRIU's command lines, and the folder in which it works.

CRIU opens, makes and links a run's files by paths that the run's owner can change at any time. So
it runs as that owner, with no capability that overrides the permissions of a file. Only root can
enter the folder, and CRIU reaches `work` only because it starts there.

log             CRIU's errors
work/image/     the private copy of the image
work/hook       the script that CRIU runs at each of its stages
work/dumped     made by the hook once the dump is whole. The run is then still frozen
work/release    a FIFO on which the hook then waits. After a line, CRIU lets the run go on
"""

import os
import resource
import shutil
import signal
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tenure.schemas.units import MIB
from tenure.services.agent.supervisor import accounts
from tenure.services.agent.supervisor.linux import close_all_but, keeping_only, set_all_signals
from tenure.services.agent.supervisor.run_folder import SuspendPlan
from tenure.services.agent.supervisor.scripts import last_line
from tenure.services.agent.supervisor.suspend.capabilities import confine

ERRORS_SHOWN = 5

CAP_SYS_PTRACE, _CAP_CHECKPOINT_RESTORE = 19, 40
_DUMP_CAPABILITIES = (_CAP_CHECKPOINT_RESTORE, CAP_SYS_PTRACE)
_RESTORE_CAPABILITIES = (_CAP_CHECKPOINT_RESTORE,)  # CRIU chooses the pids.

_HOOK = """#!/bin/sh
if [ "$CRTOOLS_SCRIPT_ACTION" = post-dump ]; then
    : >dumped && read -r line <release
fi
"""
_COMMON_FLAGS = (
    "--no-default-config",
    "--libdir=/proc",  # No plugin is there. The one for CUDA would do again what gpus.py does.
    "--work-dir=.",
    "--images-dir=image",
    "--verbosity=1",
    "--manage-cgroups=ignore",  # The next run has a cgroup of its own.
    "--tcp-close",  # A connection cannot move to another address.
    "--network-lock=skip",
    "--file-locks",
)


class Criu:
    """With an `account` of None, the run and CRIU have the agent's own."""

    def __init__(self, plan: SuspendPlan, folder: Path, account: str | None) -> None:
        self._plan = plan
        self._folder = folder
        self._account = account
        self._work = folder / "work"
        self.image = self._work / "image"
        self._release: int | None = None

    @property
    def has_dumped(self) -> bool:
        return (self._work / "dumped").exists()

    def prepare_restore(self) -> None:
        for folder in (self._folder, self._work):
            folder.mkdir(mode=0o700)

    def prepare_dump(self) -> None:
        for folder in (self._folder, self._work, self.image):
            folder.mkdir(mode=0o700)
        (self._work / "hook").write_text(_HOOK)
        (self._work / "hook").chmod(0o755)
        # The hook runs with CRIU's capabilities. The sticky bit keeps the owner from replacing it.
        self._work.chmod(0o1777)
        os.mkfifo(self._work / "release", 0o600)
        self._release = os.open(self._work / "release", os.O_RDWR)

    def exec_dump(self, root: int) -> NoReturn:
        """The run is left running, so that it loses nothing if its image cannot be stored."""
        most = self._plan.max_image_mib * MIB
        with suppress(ValueError):  # The agent's own limit is lower.
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        if self._account is not None:
            owner = accounts.account_of(self._account)
            for path in (self.image, self._work / "release"):
                os.chown(path, owner.pw_uid, owner.pw_gid)
        self._exec(
            "dump",
            f"--tree={root}",
            "--leave-running",
            "--action-script=./hook",
            "--skip-in-flight",
            "--link-remap",  # Python's semaphores are files that are open under a deleted name.
            f"--ghost-limit={min(most, 2**31 - 1)}",  # So is a data loader's shared memory.
            keep=(),
            capabilities=_DUMP_CAPABILITIES,
        )

    def exec_restore(self, pipes: Mapping[str, int]) -> NoReturn:
        """`pipes` has the descriptor that takes the place of each pipe of the dumped run."""
        if self._account is not None:
            confine(self.image)
        inherited = (f"--inherit-fd=fd[{file}]:{name}" for name, file in pipes.items())
        for path in (self._work, self.image, *self.image.iterdir()):
            path.chmod(0o755)  # They stay root's, so CRIU can only read them.
        arguments = "restore", "--restore-detached", *inherited
        self._exec(*arguments, keep=pipes.values(), capabilities=_RESTORE_CAPABILITIES)

    def call_off_dump(self, pid: int) -> None:
        """A killed CRIU leaves its code in the run. One whose next write fails undoes it all."""
        with suppress(OSError):
            try:
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, 0))
            except PermissionError:  # In a container, root may not limit another account.
                if self._account is not None:
                    _forbid_writes_as(self._account, pid)
        if self._release is not None:
            os.write(self._release, b"\n")

    def errors(self) -> str:
        """The first errors, since the later ones only follow from those."""
        try:
            with (self._folder / "log").open("rb") as log:
                lines = log.read(MIB).splitlines()
        except OSError:
            return ""
        return "\n".join(map(last_line, lines[:ERRORS_SHOWN]))

    def clean_up(self) -> None:
        if self._release is not None:
            os.close(self._release)
            self._release = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def _exec(
        self, *arguments: str, keep: Iterable[int], capabilities: Collection[int]
    ) -> NoReturn:
        set_all_signals(signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        log = os.open(self._folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        for stream in (1, 2):
            os.dup2(log, stream)
        os.chdir(self._work)
        argv = [self._plan.criu, *arguments, *_COMMON_FLAGS]
        if self._account is not None:
            argv.append("--unprivileged")
            with keeping_only(capabilities):
                accounts.become(accounts.account_of(self._account))
        close_all_but(keep)
        for file in keep:
            os.set_inheritable(file, True)
        os.execve(argv[0], argv, {"PATH": self._plan.search_path})


def _forbid_writes_as(account: str, pid: int) -> None:
    """A child does it, since looking up an account may hang. The supervisor's loop reaps it."""
    if os.fork():
        return
    try:
        close_all_but([])
        accounts.become(accounts.account_of(account))
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, 0))
    finally:
        os._exit(0)
