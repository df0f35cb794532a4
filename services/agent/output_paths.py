"""Fills in the patterns that name a job's output files."""

import re
from pathlib import Path

from tenure.schemas.api import Launch
from tenure.schemas.hosts import AssignedRun

_FIELD = re.compile(r"%([0-9]{0,2})(.)")


def output_path(pattern: str, run: AssignedRun, launch: Launch, host: str) -> str:
    """As in Slurm, `%4a` pads a number with zeros. What is no field stays as it is."""
    fields: dict[str, int | str] = {
        "j": run.job,
        "A": launch.array or run.job,
        "a": launch.array_index or 0,
        "r": run.run,
        "N": host,
        "n": run.hosts.index(host),
        "x": launch.name.replace("/", "_"),
        "u": launch.user,
        "%": "%",
    }

    def fill(field: re.Match[str]) -> str:
        value = fields.get(field[2], field[0])
        return value if isinstance(value, str) else str(value).zfill(int(field[1] or 0))

    return pattern and str(Path(launch.command.folder, _FIELD.sub(fill, pattern)))
