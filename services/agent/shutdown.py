"""Stops a host's runs when the machine shuts down, while its network and mounts are still there.

Runs outlive the agent's unit, so systemd would signal them only at the very end, when they can no
longer save anything to a shared folder. tenure-shutdown.service runs this module before that:

    python -m tenure.services.agent.shutdown STATE_FOLDER

The agent stops only afterwards: without its heartbeats, a job could start elsewhere while its run
here still saves. A mark in the state folder tells it to launch and report nothing meanwhile.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from tenure.services.agent.state_folder import SHUTDOWN_MARK
from tenure.services.agent.supervisor.run_folder import RunFolder

POLL_SECONDS = 0.2


def stop_runs(state_folder: Path) -> None:
    """Returns once every run has ended. On SIGTERM, a supervisor stops its run with a grace."""
    with suppress(OSError):  # An agent that cannot write here cannot launch a run either.
        (state_folder / SHUTDOWN_MARK).touch()
    signalled = set()
    while runs := _supervised_runs(state_folder):
        for run in runs:
            record = run.read()  # A run that has only just been launched has no supervisor yet.
            if record.supervisor and record.ending is None and run.path not in signalled:
                print(f"stopping run {run.path.name}", flush=True)
                signalled.add(run.path)
                with suppress(ProcessLookupError):
                    os.kill(record.supervisor, signal.SIGTERM)
        time.sleep(POLL_SECONDS)


def _supervised_runs(state_folder: Path) -> list[RunFolder]:
    """The list may grow, since the agent finishes any launch that it had begun."""
    return list(filter(_is_supervised, map(RunFolder, state_folder.glob("hosts/*/runs/*"))))


def _is_supervised(run: RunFolder) -> bool:
    """Its FIFO has a reader until its last process is gone. After that, the pid may be reused."""
    try:
        os.close(os.open(run.control, os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


if __name__ == "__main__":
    stop_runs(Path(sys.argv[1]))
