"""Stops a host's runs when the machine shuts down, while its network and mounts are still there.

Runs outlive the agent's unit, so systemd would signal them only at the very end, when they can no
longer save anything to a shared folder. tenure-shutdown.service runs this module before that:

    python -m tenure.services.agent.shutdown STATE_FOLDER

The agent has stopped by then, or the scheduler would place the requeued jobs here again.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from tenure.services.agent.supervisor.run_folder import RunFolder

POLL_SECONDS = 0.2


def stop_runs(state_folder: Path) -> None:
    """Returns once every run has ended. On SIGTERM, a supervisor stops its run with a grace."""
    runs = [RunFolder(path) for path in state_folder.glob("hosts/*/runs/*")]
    signalled = set()
    while runs := [run for run in runs if _is_supervised(run)]:
        for run in runs:
            record = run.read()  # A run that has only just been launched has no supervisor yet.
            if record.supervisor and record.ending is None and run not in signalled:
                print(f"stopping run {run.path.name}", flush=True)
                signalled.add(run)
                with suppress(ProcessLookupError):
                    os.kill(record.supervisor, signal.SIGTERM)
        time.sleep(POLL_SECONDS)


def _is_supervised(run: RunFolder) -> bool:
    """Its FIFO has a reader until its last process is gone. After that, the pid may be reused."""
    try:
        os.close(os.open(run.control, os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


if __name__ == "__main__":
    stop_runs(Path(sys.argv[1]))
