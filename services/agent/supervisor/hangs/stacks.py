"""Reads the Python stacks of a hung run with py-spy, which needs no help from the program."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tenure.services.agent.supervisor import process_tree, scripts
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.process_tree import Process
from tenure.services.agent.supervisor.run_folder import RunRequest

OWN_PROCESSES = "tenure-"  # The names of Tenure's own helpers in a run start with this.
SECONDS_FOR_ONE = 10.0
SECONDS_FOR_ALL = 60.0
MAX_STACK_BYTES = 32768  # of one process
# When one host's processes die, their peers fail too. So the other hosts get this long to freeze
# theirs first.
GANG_WAIT_SECONDS = 2.0


def freeze_and_describe(
    request: RunRequest, processes: Callable[[], list[int]], is_cancelled: scripts.IsCancelled
) -> Iterator[bytes]:
    """Yields text for the run's log. It leaves the processes frozen, for the caller to kill."""
    began, alive = (
        boot_seconds(),
        filter(None, map(process_tree.inspect, dict.fromkeys(processes()))),
    )
    found = [process for process in alive if not process.name.startswith(OWN_PROCESSES)]
    process_tree.send_signal([process.pid for process in found], signal.SIGSTOP)
    found.sort(key=_is_python, reverse=True)  # These come first, in case time runs out.
    yield _note(f"the run hangs. These are its Python stacks on {request.host}, innermost first")
    is_empty = True
    for text in _stacks(request.py_spy, found, began + SECONDS_FOR_ALL, is_cancelled):
        is_empty = False
        yield text
    if is_empty:
        yield _note("it has no Python process there")
    while request.is_gang and boot_seconds() < began + GANG_WAIT_SECONDS and not is_cancelled():
        time.sleep(scripts.CANCEL_CHECK_SECONDS)


def _stacks(
    py_spy: str, processes: list[Process], deadline: float, is_cancelled: scripts.IsCancelled
) -> Iterator[bytes]:
    """Any program may embed Python, so all are tried. Only a failure with `python` is told."""
    for process in processes:
        if not py_spy:
            failure, output = "is not installed beside the agent", b""
        elif boot_seconds() >= deadline or is_cancelled():
            failure, output = "had no time left", b""
        else:
            failure, output = _dump(py_spy, process, is_cancelled)
        if not failure:
            yield b"\n" + output
        elif _is_python(process):
            said = scripts.last_line(output.strip().partition(b"\n")[0]).rstrip(".")
            words = f"the stacks of process {process.pid} cannot be read: py-spy {failure}"
            yield _note(f"{words}: {said}" if said else words)


def _dump(py_spy: str, process: Process, is_cancelled: scripts.IsCancelled) -> tuple[str, bytes]:
    """Without --nonblocking, py-spy would wait for ever for a thread that is stuck in a driver."""
    argv = [py_spy, "dump", "--nonblocking", "--full-filenames", "--pid", str(process.pid)]
    script = scripts.Script("py-spy", argv, {}, SECONDS_FOR_ONE)
    try:
        with os.fdopen(os.memfd_create("stacks"), "w+b") as output:  # The disk may be full.
            failure = scripts.run_into(output, script, is_cancelled)
            output.seek(0)
            text, is_cut = output.read(MAX_STACK_BYTES), bool(output.read(1))
    except OSError as error:
        return f"could not be started: {error.strerror}", b""
    return failure, text + _note("the rest of these stacks is left out") if is_cut else text


def _is_python(process: Process) -> bool:
    return Path(process.readlink("exe")).name.startswith("python")


def _note(words: str) -> bytes:
    return f"\n[tenure: {words}.]\n".encode(errors="replace")
