"""The patterns in the names of input and output files, such as `logs/%x-%j.out`."""

import re
from collections.abc import Mapping

NO_ARRAY_TASK = "4294967294"  # what Slurm writes for %a outside an array
MAX_PADDING = 10
_PLACEHOLDER = re.compile(r"%([0-9]{0,9})([%AabJjNnrSstux])")


def expand_path(pattern: str, variables: Mapping[str, str]) -> str:
    """`variables` are those of the process that will use the file."""
    if "\\" in pattern:  # A backslash turns all replacement off, and escapes what follows.
        return re.sub(r"\\(.?)", r"\1", pattern)
    job, step = variables["SLURM_JOB_ID"], variables.get("SLURM_STEP_ID")
    task = variables.get("SLURM_ARRAY_TASK_ID", NO_ARRAY_TASK)
    numbers = {
        "j": job,
        "J": job,
        "S": job,  # Slurm's other id for a job. Here a job has one.
        "A": variables.get("SLURM_ARRAY_JOB_ID", job),
        "a": task,
        "b": task[-1],
        "n": variables.get("SLURM_NODEID", "0"),
        "r": variables.get("SLURM_RESTART_COUNT", "0"),
        "t": variables.get("SLURM_PROCID", "0"),
    } | ({"s": step} if step else {})
    words = {
        "%": "%",
        "s": "batch",
        "N": variables.get("SLURMD_NODENAME", "%N"),
        "u": variables.get("SLURM_JOB_USER", ""),
        "x": variables.get("SLURM_JOB_NAME", ""),
    }

    def fill(match: re.Match[str]) -> str:
        width, letter = min(int(match[1] or 0), MAX_PADDING), match[2]
        if letter not in numbers:
            return words[letter]
        return numbers[letter].zfill(width) + (f".{step}" if step and letter == "J" else "")

    return _PLACEHOLDER.sub(fill, pattern)


def varies_by_host(pattern: str) -> bool:
    return any(match[2] in "Nnt" for match in _PLACEHOLDER.finditer(pattern))
