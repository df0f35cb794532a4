"""What a shell's server is told, on its command line and in its environment."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tenure.schemas.http.exec import SAVE_EVERY
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE
from tenure.services.shell import parked

USUAL_SAVE_SECONDS = 60.0
LEAST_SAVE_SECONDS, MOST_SAVE_SECONDS = 0.2, 86400.0


class ParkedShell(NamedTuple):
    """A live shell, which one server leaves for the next. A later release may have to read it."""

    folder: str
    terminal: int  # a file descriptor
    bash: int  # a pid
    offset: int  # the screen's `end`
    had_clients: bool
    stopped: float | None = None  # when the stop signal came, if the dump failed


class ShellSettings(NamedTuple):
    name: str
    max_workspace_mib: int
    folder: str
    program: Sequence[str]
    job: int
    run: int
    host: str
    tag: str
    protected_until: float
    grace_seconds: float
    save_seconds: float
    parked: ParkedShell | None

    @classmethod
    def of(cls, arguments: Sequence[str], variables: Mapping[str, str]) -> "ShellSettings":
        name, max_workspace_mib, folder, *program = arguments
        left = variables.get(parked.VARIABLE)
        return cls(
            *(name, int(max_workspace_mib), folder, program),
            job=int(variables["TENURE_JOB_ID"]),
            run=int(variables["TENURE_RUN"]),
            host=variables["TENURE_HOST"],
            tag=variables[TAG_VARIABLE],
            protected_until=float(variables["TENURE_PROTECTED_UNTIL"]),
            grace_seconds=float(variables["TENURE_GRACE"]),
            save_seconds=_save_seconds(variables.get(SAVE_EVERY, "")),
            parked=ParkedShell(**json.loads(left)) if left else None,
        )

    @property
    def arguments(self) -> list[str]:
        return [self.name, str(self.max_workspace_mib), self.folder, *self.program]


def _save_seconds(text: str) -> float:
    with suppress(ValueError):
        return min(max(LEAST_SAVE_SECONDS, float(text)), MOST_SAVE_SECONDS)
    return USUAL_SAVE_SECONDS
