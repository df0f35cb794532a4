"""CRIU's command lines, and the folder in which it works.

image/     the private copy of the image
log        CRIU's errors
hook       the script that CRIU runs at each of its stages
dumped     made by the hook once the dump is whole. The run is then still frozen
release    a FIFO on which the hook then waits. After a line, CRIU lets the run go on
"""

import os
import resource
import shutil
import signal
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tenure.schemas.units import MIB
from tenure.services.agent.supervisor.linux import close_all_but, set_all_signals
from tenure.services.agent.supervisor.run_folder import SuspendPlan
from tenure.services.agent.supervisor.scripts import last_line

ERRORS_SHOWN = 5
GPU_QUERY_SECONDS = 30.0

_HOOK = """#!/bin/sh
if [ "$CRTOOLS_SCRIPT_ACTION" = post-dump ]; then
    cd "${0%/*}" && : >dumped && read -r line <release
fi
"""
_COMMON_FLAGS = (
    "--no-default-config",
    "--verbosity=1",
    "--manage-cgroups=ignore",  # The next run has a cgroup of its own.
    "--tcp-close",  # A connection cannot move to another address.
    "--network-lock=skip",
    "--file-locks",
)


class Criu:
    def __init__(self, plan: SuspendPlan, folder: Path) -> None:
        self.image = folder / "image"
        self._plan = plan
        self._folder = folder
        self._release: int | None = None

    @property
    def has_dumped(self) -> bool:
        return (self._folder / "dumped").exists()

    def prepare_restore(self) -> None:
        self._folder.mkdir(mode=0o700)

    def prepare_dump(self) -> None:
        for folder in (self._folder, self.image):
            folder.mkdir(mode=0o700)
        (self._folder / "hook").write_text(_HOOK)
        (self._folder / "hook").chmod(0o700)
        os.mkfifo(self._folder / "release", 0o600)
        self._release = os.open(self._folder / "release", os.O_RDWR)

    def exec_dump(self, root: int) -> NoReturn:
        """The run is left running, so that it loses nothing if its image cannot be stored."""
        most = self._plan.max_image_mib * MIB
        with suppress(ValueError):  # The agent's own limit is lower.
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        self._exec(
            "dump",
            f"--tree={root}",
            "--leave-running",
            f"--action-script={self._folder / 'hook'}",
            "--skip-in-flight",
            "--link-remap",  # Python's semaphores are files that are open under a deleted name.
            f"--ghost-limit={min(most, 2**31 - 1)}",  # So is a data loader's shared memory.
            keep=(),
        )

    def exec_restore(self, pipes: Mapping[str, int]) -> NoReturn:
        """`pipes` has the descriptor that takes the place of each pipe of the dumped run."""
        inherited = (f"--inherit-fd=fd[{file}]:{name}" for name, file in pipes.items())
        self._exec("restore", "--restore-detached", *inherited, keep=pipes.values())

    def call_off_dump(self, pid: int) -> None:
        """A killed CRIU leaves its code in the run. One whose next write fails undoes it all."""
        with suppress(OSError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, 0))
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

    def are_gpus_back(self, pids: Iterable[int]) -> bool:
        """CRIU succeeds even if its plugin could not give a process its GPU back."""
        program = shutil.which("cuda-checkpoint", path=self._plan.search_path) or "cuda-checkpoint"
        for pid in pids:
            argv = [program, "--get-state", "--pid", str(pid)]
            result = subprocess.run(argv, capture_output=True, timeout=GPU_QUERY_SECONDS)
            if result.stdout.strip() in (b"locked", b"checkpointed", b"failed"):
                return False
        return True

    def clean_up(self) -> None:
        if self._release is not None:
            os.close(self._release)
            self._release = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def _exec(self, *arguments: str, keep: Iterable[int]) -> NoReturn:
        set_all_signals(signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        log = os.open(self._folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        for stream in (1, 2):
            os.dup2(log, stream)
        close_all_but(keep)
        for file in keep:
            os.set_inheritable(file, True)
        folders = f"--images-dir={self.image}", f"--work-dir={self._folder}"
        argv = [self._plan.criu, *arguments, *folders, *_COMMON_FLAGS]
        os.execve(argv[0], argv, {"PATH": self._plan.search_path})
