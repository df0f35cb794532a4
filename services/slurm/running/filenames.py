"""The names of output files, from patterns such as `logs/%x-%j.out`."""

import os
import re
from collections.abc import Mapping

NO_ARRAY_TASK = "4294967294"  # what Slurm writes for %a outside an array
_MARK = re.compile(r"%([0-9]{0,2})([%AaJjNnstux])")


def filename(pattern: str, variables: Mapping[str, str]) -> str:
    """The variables are those of the process whose file it is."""
    if "\\" in pattern:  # It turns the marks off.
        return pattern.replace("\\", "")
    job, step = variables["SLURM_JOB_ID"], variables.get("SLURM_STEP_ID")
    numbers = {
        "j": job,
        "J": f"{job}.{step}" if step else job,
        "A": variables.get("SLURM_ARRAY_JOB_ID", job),
        "a": variables.get("SLURM_ARRAY_TASK_ID", NO_ARRAY_TASK),
        "n": variables.get("SLURM_NODEID", "0"),
        "t": variables.get("SLURM_PROCID", "0"),
    }
    words = {
        "%": "%",
        "s": step or "batch",
        "N": variables.get("SLURMD_NODENAME", "%N"),
        "u": variables.get("SLURM_JOB_USER", ""),
        "x": variables.get("SLURM_JOB_NAME", ""),
    }

    def fill(mark: re.Match[str]) -> str:
        return numbers[mark[2]].zfill(int(mark[1] or 0)) if mark[2] in numbers else words[mark[2]]

    return _MARK.sub(fill, pattern)


def varies_by_host(pattern: str) -> bool:
    return any(mark[2] in "Nnt" for mark in _MARK.finditer(pattern))


def appends(open_mode: str, variables: Mapping[str, str]) -> bool:
    """Unlike in Slurm, a job that is requeued keeps its earlier output unless it says otherwise."""
    mode = open_mode or variables.get("SLURM_OPEN_MODE")
    return mode.startswith("a") if mode else "SLURM_RESTART_COUNT" in variables


def open_output(path: str, append: bool) -> int:
    """Writes always go to the end, as several processes may share the file."""
    path = os.devnull if path == "none" else path
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)  # noqa: PTH103, PTH120
    mode = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
    return os.open(path, mode, 0o666)
