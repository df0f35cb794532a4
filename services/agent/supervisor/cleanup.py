"""The scripts that must run after a run's processes are gone, and before its GPUs are free.

They are saved in the run's folder before the run starts. The supervisor runs them. If it was killed
or the host restarted, the agent does. So each runs at least once, and seldom twice.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress

from tenure.services.agent.supervisor import scripts
from tenure.services.agent.supervisor.run_folder import RunFolder, RunRecord, sync_folders
from tenure.services.agent.supervisor.scripts import IsCancelled, Script


def save_cleanup(folder: RunFolder, cleanup: Sequence[Script]) -> None:
    if cleanup:
        with folder.cleanup.open("w") as file:
            json.dump(cleanup, file)
            file.flush()
            os.fdatasync(file.fileno())
        sync_folders(folder.path)


def pending_cleanup(folder: RunFolder) -> list[Script]:
    try:
        return [Script(*fields) for fields in json.loads(folder.cleanup.read_bytes())]
    except (OSError, ValueError, TypeError):  # If the file is incomplete, the run never started.
        return []


def run_cleanup(
    folder: RunFolder,
    cleanup: Sequence[Script],
    record: RunRecord,
    is_cancelled: IsCancelled = lambda: False,
) -> RunRecord:
    """Returns the record, with any script's failure added to its detail."""
    code = "" if record.exit_code is None else str(record.exit_code)
    ending = {"TENURE_ENDING": record.ending or "", "TENURE_EXIT_CODE": code}
    failures = [
        scripts.run(script._replace(variables=script.variables | ending), is_cancelled)
        for script in cleanup
    ]
    if cleanup and not is_cancelled():
        with suppress(OSError):
            folder.cleanup.unlink()
    return record._replace(detail="; ".join(filter(None, (record.detail, *failures))))
