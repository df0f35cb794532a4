"""What must be done once a run's processes are gone, and before its GPUs are free.

It is written down before anything starts. The supervisor carries it out or, if that was killed or
the host restarted, the agent does. So a script runs at least once, and seldom twice.
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from tenure.services.agent.supervisor import scripts
from tenure.services.agent.supervisor.run_folder import RunFolder, RunRecord, sync_folders
from tenure.services.agent.supervisor.scripts import Script


def save_cleanup(folder: RunFolder, duties: Sequence[Script]) -> None:
    if duties:
        with folder.aftermath.open("w") as file:
            json.dump(duties, file)
            file.flush()
            os.fdatasync(file.fileno())
        sync_folders(folder.path)


def pending_cleanup(folder: RunFolder) -> list[Script]:
    try:
        return [Script(*fields) for fields in json.loads(folder.aftermath.read_bytes())]
    except (OSError, ValueError, TypeError):  # If it was cut short, nothing was started.
        return []


def run_cleanup(
    folder: RunFolder,
    duties: Sequence[Script],
    record: RunRecord,
    is_called_off: Callable[[], bool] = lambda: False,
) -> RunRecord:
    """Give the record, with what went wrong added to its detail."""
    code = "" if record.exit_code is None else str(record.exit_code)
    facts = {"TENURE_ENDING": record.ending or "", "TENURE_EXIT_CODE": code}
    told = (duty._replace(variables=duty.variables | facts) for duty in duties)
    faults = [scripts.run(duty, is_called_off) for duty in told]
    if duties and not is_called_off():
        with suppress(OSError):
            folder.aftermath.unlink()
    return record._replace(detail="; ".join(filter(None, (record.detail, *faults))))
