"""What must be done once a run's processes are gone, and before its GPUs are free.

It is written down before anything starts. The supervisor carries it out or, if that was killed or
the host restarted, the agent does. So a script runs at least once, and seldom twice.
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from tenure.services.agent.supervision import scripts
from tenure.services.agent.supervision.run_folder import Record, RunFolder
from tenure.services.agent.supervision.scripts import Script
from tenure.services.agent.supervision.slot import sync_folders


def write_down(folder: RunFolder, duties: Sequence[Script]) -> None:
    if duties:
        with folder.aftermath.open("w") as file:
            json.dump(duties, file)
            file.flush()
            os.fdatasync(file.fileno())
        sync_folders(folder.path)


def left_undone(folder: RunFolder) -> list[Script]:
    try:
        return [Script(*fields) for fields in json.loads(folder.aftermath.read_bytes())]
    except (OSError, ValueError, TypeError):  # If it was cut short, nothing was started.
        return []


def carry_out(
    folder: RunFolder,
    duties: Sequence[Script],
    record: Record,
    is_called_off: Callable[[], bool] = lambda: False,
) -> Record:
    """Give the record, with what went wrong added to its detail."""
    code = "" if record.exit_code is None else str(record.exit_code)
    facts = {"TENURE_ENDING": record.ending or "", "TENURE_EXIT_CODE": code}
    told = (duty._replace(variables=duty.variables | facts) for duty in duties)
    faults = [scripts.run(duty, is_called_off) for duty in told]
    if duties and not is_called_off():
        with suppress(OSError):
            folder.aftermath.unlink()
    return record._replace(detail="; ".join(filter(None, (record.detail, *faults))))
