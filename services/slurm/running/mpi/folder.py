"""A step's own folder in a host's shared memory.

Open MPI leaves its segments behind if it is killed. It also names them by the machine, so those of
two pretend hosts would collide.
"""

import fcntl
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

SHARED_MEMORY = "/dev/shm"
PREFIX = "tenure-mpi-"
LOCKED_SECONDS = 60  # A folder this old has been locked, if its maker lives.


class SharedFolder:
    def __init__(self) -> None:
        parent = SHARED_MEMORY if os.access(SHARED_MEMORY, os.W_OK) else "/tmp"
        self.path = f"{parent}/{PREFIX}{os.urandom(8).hex()}"
        self.variables = {f"OMPI_MCA_btl_{n}_backing_directory": self.path for n in ("vader", "sm")}

    def make(self) -> None:
        """It stays locked while we live. Those of killed steps hold memory, so they go now."""
        Path(self.path).mkdir(0o700)
        fcntl.flock(os.open(self.path, os.O_RDONLY), fcntl.LOCK_EX)
        for other in Path(self.path).parent.glob(f"{PREFIX}*"):
            with suppress(OSError):
                _remove_if_abandoned(other)

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def _remove_if_abandoned(path: Path) -> None:
    status = path.lstat()
    if status.st_uid != os.getuid() or time.time() - status.st_mtime < LOCKED_SECONDS:
        return
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(path)
    finally:
        os.close(folder)
