"""Lets a task of Nextflow's survive a preemption.

Nextflow forbids requeues because of its wrapper script: on any stop signal that writes `.exitcode`
in the task's folder, and the pipeline fails on reading it. While there is no such file, Nextflow
waits for as long as `squeue` lists the job. So its tasks are requeued after all, a run that will
come again is kept from writing that file, and the next run begins in a folder as new.
"""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

EXIT_FILE = ".exitcode"
NOWHERE = "preempted/and/requeued"
# Nextflow wrote these before it submitted the task. All else in the folder is from a run.
_OWN_FILES = {f".command.{end}" for end in ("run", "sh", "in", "env", "stage", "log")}
_FOLDER = rb"(/[^\n]*?/[0-9a-f]{2}/[0-9a-f]{30})"
_TASK = re.compile(rb"^ *(?:printf|echo) [^\n>]*exit_status > '?%b/\.exitcode" % _FOLDER, re.M)
_ARRAY = re.compile(rb"^array=\((.*)\)\nexport nxf_array_task_dir=", re.M)


def is_nextflow_task(script: bytes) -> bool:
    """Call it at submission. A wrapper that has run before is being submitted by hand."""
    folder = _folder_of(script)
    return folder is not None and not os.path.exists(folder / ".command.begin")  # noqa: PTH110


class NextflowTask:
    def __init__(self, script: bytes) -> None:
        folder = _folder_of(script)
        assert folder
        if index := os.environ.get("TENURE_ARRAY_INDEX"):  # Its script starts one of many wrappers.
            array = _ARRAY.search((folder / ".command.sh").read_bytes())
            folder = _path(re.findall(_FOLDER, array[1])[int(index)]) if array else folder
        self._folder = folder
        self._exit_file = self._folder / EXIT_FILE

    def hold_back_exit_code(self) -> None:
        """A link into a missing folder cannot be written, and Nextflow takes it for no file."""
        with suppress(OSError):
            self._exit_file.symlink_to(NOWHERE)

    def resume(self) -> int | None:
        """Clear what an earlier run left. If that run had ended after all, this gives its code."""
        with suppress(OSError, ValueError):
            return int(self._exit_file.read_text())
        if not (self._folder / ".command.run").is_file():
            return None
        for path in self._folder.iterdir():
            # A fence marker must stay, since a lost host may still be executing the earlier run.
            if path.name in _OWN_FILES or path.name.startswith(".tenure"):
                continue
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        return None


def _folder_of(script: bytes) -> Path | None:
    found = _TASK.search(script) if b"\nnxf_main()" in script else None
    return found and _path(found[1])


def _path(escaped: bytes) -> Path:
    return Path(re.sub(r"\\(.)", r"\1", os.fsdecode(escaped)))
