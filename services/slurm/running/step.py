"""One `srun` on its job's first host. From anywhere else, srun starts this there as a program."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import msgspec

from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.frozen import Frozen
from tenure.services.client.submission import own_umask
from tenure.services.slurm.messages import Voice
from tenure.services.slurm.plan import PREFIX, module_command
from tenure.services.slurm.running import step_server, variables
from tenure.services.slurm.running.remote_task import (
    Files,
    LocalTask,
    RemoteTask,
    TaskHandle,
    TaskMonitor,
)
from tenure.services.slurm.running.stdio import (
    appends,
    expand_filename,
    open_output,
    varies_by_host,
)
from tenure.services.slurm.running.tasks import SPEC_VARIABLE, TaskSpec

STEP_VARIABLE = f"{PREFIX}STEP"
HOSTS_AT_ONCE = 32


class StepRequest(Frozen, frozen=True):
    """`names` are those of the variables that the tasks inherit, and `variables` come on top."""

    ask: step_server.PlaceStep
    command: list[str]
    folder: str
    names: list[str]
    variables: dict[str, str]
    input: str = ""
    files: tuple[str, str] = ("", "")
    open_mode: str = ""
    label: bool = False
    buffered: bool = True
    has_terminal: bool = False
    one_fails_all: bool = False
    time_limit: int | None = None


def run_step(request: StepRequest, voice: Voice) -> int:
    line = step_server.connect()
    messages = iter(line)
    line.send(request.ask)
    placed = next(messages, None)
    if not isinstance(placed, step_server.StepPlaced):
        raise BadInput(
            placed.reason if isinstance(placed, step_server.StepRefused) else "the job has ended."
        )
    attendant = TaskMonitor(
        voice, on_term=lambda: line.send(step_server.SendSignal(signal.SIGTERM))
    )
    threading.Thread(target=_listen, args=(messages, attendant), daemon=True).start()
    if request.time_limit:
        timer = threading.Timer(request.time_limit, attendant.signal, [signal.SIGTERM])
        timer.daemon = True
        timer.start()
    try:
        code = _Step(request, placed).run(attendant)
    except OSError as error:
        raise BadInput(f"cannot open {error.filename}: {error.strerror}.") from error
    line.send(step_server.StepEnded(placed.number, code))
    return code


def _listen(messages: Iterator[step_server.Message], attendant: TaskMonitor) -> None:
    for message in messages:
        if isinstance(message, step_server.SendSignal):
            attendant.signal(message.number)
    attendant.signal(signal.SIGKILL)


class _Step:
    def __init__(self, request: StepRequest, placed: step_server.StepPlaced) -> None:
        self._request, self._portions = request, placed.portions
        counts = [len(portion.gpus_of_tasks) for portion in placed.portions]
        self._first_ranks = [0, *accumulate(counts)]
        of_step = variables.of_step(placed.number, [s.host for s in placed.portions], counts)
        inherited = {name: os.environ[name] for name in request.names if name in os.environ}
        if request.has_terminal:  # An srun typed there is to see the whole job.
            of_step = {}
        self._variables = inherited | placed.variables | of_step | request.variables
        self._append = appends(request.open_mode, placed.variables)

    def run(self, attendant: TaskMonitor) -> int:
        request = self._request
        os.chdir(request.folder)
        source = os.open(expand_filename(request.input, self._variables), 0) if request.input else 0
        files = self._shared_file(0), self._shared_file(1)
        with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
            starts = [pool.submit(self._start, node, files) for node in range(len(self._portions))]
        legs = [start.result() for start in starts if not start.exception()]
        if faults := [fault for start in starts if (fault := start.exception())]:
            attendant.signal(signal.SIGKILL)
            attendant.attend(legs, None) if legs else None
            raise Unavailable(f"the step could not start on all its hosts: {faults[0]}")
        reads_its_own = request.has_terminal and isinstance(legs[0], LocalTask)
        return attendant.attend(legs, None if reads_its_own else source, request.one_fails_all)

    def _shared_file(self, place: int) -> int:
        pattern = self._request.files[place]
        if not pattern or varies_by_host(pattern):
            return place + 1
        return open_output(expand_filename(pattern, self._variables), self._append)

    def _start(self, node: int, files: Files) -> TaskHandle:
        request, host = self._request, self._portions[node].host
        orders = self._orders(node)
        told = self._variables | {SPEC_VARIABLE: msgspec.json.encode(orders).decode()}
        command = module_command("running.tasks")
        if host == os.environ["TENURE_HOST"]:
            return LocalTask(command, told, files, request.has_terminal)
        job = int(os.environ["TENURE_JOB_ID"])
        return RemoteTask(job, host, command, told, files, request.has_terminal, orders.buffered)

    def _orders(self, node: int) -> TaskSpec:
        request, tasks = self._request, self._first_ranks[-1]
        output, errors = (pattern if varies_by_host(pattern) else "" for pattern in request.files)
        return TaskSpec(
            command=request.command,
            names=list(self._variables),
            node=node,
            first_rank=self._first_ranks[node],
            gpus_of_tasks=self._portions[node].gpus_of_tasks,
            files=(output, errors),
            append=self._append,
            label_width=len(str(tasks - 1)) if request.label else 0,
            buffered=request.buffered and tasks > 1,
            has_terminal=request.has_terminal,
            one_fails_all=request.one_fails_all,
            umask=own_umask(),
        )


def main() -> int:
    voice = Voice("srun")
    try:
        return run_step(msgspec.json.decode(os.environ[STEP_VARIABLE], type=StepRequest), voice)
    except TenureError as error:
        voice.error(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main())
