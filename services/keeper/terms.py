"""What a keeper is told of its shell and its run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tenure.schemas.entering import SAVE_EVERY
from tenure.services.agent.supervision.run_folder import TAG_VARIABLE

USUAL_SAVE_SECONDS = 60.0
LEAST_SAVE_SECONDS, MOST_SAVE_SECONDS = 0.2, 86400.0


class Terms(NamedTuple):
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

    @classmethod
    def of(cls, arguments: Sequence[str], variables: Mapping[str, str]) -> "Terms":
        name, max_workspace_mib, folder, *program = arguments
        return cls(
            *(name, int(max_workspace_mib), folder, program),
            job=int(variables["TENURE_JOB_ID"]),
            run=int(variables["TENURE_RUN"]),
            host=variables["TENURE_HOST"],
            tag=variables[TAG_VARIABLE],
            protected_until=float(variables["TENURE_PROTECTED_UNTIL"]),
            grace_seconds=float(variables["TENURE_GRACE"]),
            save_seconds=_save_seconds(variables.get(SAVE_EVERY, "")),
        )


def _save_seconds(text: str) -> float:
    with suppress(ValueError):
        return min(max(LEAST_SAVE_SECONDS, float(text)), MOST_SAVE_SECONDS)
    return USUAL_SAVE_SECONDS
