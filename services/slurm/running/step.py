"""One step of a job: gets its allocation, starts its tasks on each host, and waits for them.

It runs on the job's first host. An `srun` anywhere else starts it there with `python -m`.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec.structs import replace

from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.frozen import Frozen
from tenure.schemas.system.accounts import own_umask
from tenure.schemas.system.loopback import LOOPBACK
from tenure.services.slurm.file_patterns import expand_path, varies_by_host
from tenure.services.slurm.messages import print_error, set_command
from tenure.services.slurm.plan import PREFIX, module_command
from tenure.services.slurm.running import step_server, variables
from tenure.services.slurm.running.allocator import ranks_by_node
from tenure.services.slurm.running.hub import Hub
from tenure.services.slurm.running.link import LinkAddress
from tenure.services.slurm.running.remote_task import LocalTask, RemoteTask, TaskMonitor
from tenure.services.slurm.running.stdio import appends, open_output
from tenure.services.slurm.running.step_server import StepRefused
from tenure.services.slurm.running.tasks import SPEC_VARIABLE, TaskSpec
from tenure.services.slurm.running.watch import StepWatch
from tenure.services.slurm.step_records import Use

STEP_VARIABLE = f"{PREFIX}STEP"
HOSTS_AT_ONCE = 32


class StepRequest(Frozen, frozen=True):
    """The tasks inherit the variables in `names`, and get `variables` on top of those."""

    command: list[str]
    folder: str
    names: list[str]
    variables: dict[str, str]
    placement: step_server.PlaceStep = msgspec.field(name="ask")
    input: str = ""
    files: tuple[str, str] = ("", "")
    open_mode: str = ""
    label: bool = False
    buffered: bool = True
    has_terminal: bool = False
    one_fails_all: bool = False
    time_limit: int | None = None
    wait_seconds: int = 0
    mpi: str | None = ""
    plane: int = 0  # how many ranks each node takes in its turn; with 0, all its own
    preserves_counts: bool = False
    later: tuple["StepRequest", ...] = ()  # the other parts of a heterogeneous step

    @property
    def parts(self) -> tuple["StepRequest", ...]:
        return self, *self.later


def run_step(request: StepRequest) -> int:
    server = step_server.connect()
    messages = iter(server)
    server.send(replace(request.placement, later=tuple(part.placement for part in request.later)))
    placed = next(messages, None)
    if not isinstance(placed, step_server.StepPlaced):
        raise BadInput(placed.reason if isinstance(placed, StepRefused) else "the job has ended.")
    monitor = TaskMonitor(on_term=lambda: server.send(step_server.SendSignal(signal.SIGTERM)))
    threading.Thread(target=_forward_signals, args=(messages, monitor), daemon=True).start()
    if request.time_limit:
        timer = threading.Timer(request.time_limit, monitor.signal, [signal.SIGTERM])
        timer.daemon = True
        timer.start()
    try:
        ended = _Step(request, placed).run(monitor)
    except OSError as error:
        raise BadInput(f"cannot open {error.filename}: {error.strerror}.") from error
    server.send(ended)
    return ended.code


def _forward_signals(messages: Iterator[step_server.Message], monitor: TaskMonitor) -> None:
    for message in messages:
        if isinstance(message, step_server.SendSignal):
            monitor.signal(message.number)
    monitor.signal(signal.SIGKILL)


class _Step:
    def __init__(self, request: StepRequest, placed: step_server.StepPlaced) -> None:
        self._request, self._placed, self._allocations = request, placed, placed.allocations
        self._ranks: list[tuple[int, ...]] = []
        for number, part in enumerate(request.parts):
            counts = [len(each.gpus_of_tasks) for each in self._allocations if each.part == number]
            if not counts or (part.placement.container and not placed.containers):
                raise BadInput("this job began under an earlier release, which has no such steps.")
            self._ranks += ranks_by_node(counts, part.plane, sum(map(len, self._ranks)))
        self._hosts = [each.host for each in self._allocations]
        self._variables = self._variables_of(0)
        self._append = appends(request.open_mode, placed.variables)

    def run(self, monitor: TaskMonitor) -> step_server.StepEnded:
        request = self._request
        os.chdir(request.folder)
        source = os.open(expand_path(request.input, self._variables), 0) if request.input else 0
        files = self._shared_file(1), self._shared_file(2)
        watch = StepWatch(monitor, request.wait_seconds)
        link = self._open_hub(watch)
        with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
            nodes = range(len(self._allocations))
            starts = [pool.submit(self._start, node, files, link) for node in nodes]
        tasks = [start.result() for start in starts if not start.exception()]
        if errors := [error for start in starts if (error := start.exception())]:
            monitor.signal(signal.SIGKILL)
            if tasks:
                monitor.run(tasks, None)
            raise Unavailable(f"the step could not start on all its hosts: {errors[0]}")
        fed = None if request.has_terminal and isinstance(tasks[0], LocalTask) else source
        code = monitor.run(tasks, fed, request.one_fails_all, watch.start_waiting)
        uses = watch.uses(sum(map(len, self._ranks))) if link else {}
        pairs = zip(self._hosts, self._ranks, strict=True)
        local = (rank for host, own in pairs if host == os.environ["TENURE_HOST"] for rank in own)
        total, here = sum(uses.values(), Use()), sum(filter(None, map(uses.get, local)), Use())
        code = watch.code or code
        return step_server.StepEnded(self._placed.number, code, total if uses else None, here)

    def _variables_of(self, number: int) -> dict[str, str]:
        part = self._request.parts[number]
        groups = {each.part: each.group for each in self._allocations}
        counts, placed = list(map(len, self._ranks)), self._placed
        of_step = variables.of_step(placed.number, self._hosts, counts, part.preserves_counts)
        if part.has_terminal:  # An srun that is typed in that terminal must see the whole job.
            of_step = {}
        inherited = {name: os.environ[name] for name in part.names if name in os.environ}
        of_job = variables.of_group(
            inherited | placed.variables, groups[number], {*groups.values()}
        )
        return of_job | of_step | part.variables

    def _open_hub(self, watch: StepWatch) -> LinkAddress | None:
        if self._request.mpi is None and not self._request.wait_seconds:
            return None
        is_local = set(self._hosts) == {os.environ["TENURE_HOST"]}
        address = LOOPBACK if is_local else os.environ["TENURE_RENDEZVOUS_ADDRESS"]
        return Hub(address, watch.notice).address

    def _shared_file(self, stream: int) -> int:
        pattern = self._request.files[stream - 1]
        if not pattern or varies_by_host(pattern):
            return stream
        return open_output(expand_path(pattern, self._variables), self._append)

    def _start(
        self, node: int, files: tuple[int, int], link: LinkAddress | None
    ) -> LocalTask | RemoteTask:
        request, held = self._request, self._allocations[node]
        env = self._variables_of(held.part)
        spec = self._task_spec(node, list(env), link)
        env[SPEC_VARIABLE] = msgspec.json.encode(spec).decode()
        command = module_command("running.tasks")
        if held.host == os.environ["TENURE_HOST"]:
            return LocalTask(command, env | self._placed.visible, files, request.has_terminal)
        job = int(os.environ["TENURE_JOB_ID"])
        return RemoteTask(job, held.host, command, env, files, request.has_terminal, spec.buffered)

    def _task_spec(self, node: int, names: list[str], link: LinkAddress | None) -> TaskSpec:
        request, held = self._request, self._allocations[node]
        part, tasks = request.parts[held.part], sum(map(len, self._ranks))
        output, errors = (pattern if varies_by_host(pattern) else "" for pattern in request.files)
        return TaskSpec(
            command=part.command,
            names=names,
            node=node,
            first_rank=self._ranks[node][0],
            gpus_of_tasks=held.gpus_of_tasks,
            files=(output, errors),
            append=self._append,
            label_width=len(str(tasks - 1)) if request.label else 0,
            buffered=request.buffered and tasks > 1,
            has_terminal=request.has_terminal,
            one_fails_all=request.one_fails_all,
            umask=own_umask(),
            folder=part.folder,
            hosts=self._hosts,
            ranks=self._ranks,
            cpus=held.step_cpus,
            gpus=held.step_gpus,
            link=link,
            mpi=request.mpi,
            is_launcher=part.placement.sharing.is_launcher,
            container=self._placed.containers[held.part] if self._placed.containers else None,
        )


def main() -> int:
    set_command("srun")
    try:
        return run_step(msgspec.json.decode(os.environ[STEP_VARIABLE], type=StepRequest))
    except TenureError as error:
        print_error(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main())
