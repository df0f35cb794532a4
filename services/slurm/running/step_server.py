"""The step server: a Unix socket on a job's first host, where steps talk to its main process.

A step sends `PlaceStep`, and gets `StepPlaced` once its resources are free. From then on it gets
signals, and at last it sends `StepEnded`. Each message is a line of JSON. The main process may be
of an earlier release than the step, so the tags and field names in that JSON must not change.

Run as a program, this module delivers one message from `scancel` or `scontrol`.
"""

import os
import socket
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from signal import SIGHUP

import msgspec
from msgspec.structs import replace

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.frozen import Frozen
from tenure.schemas.system.accounts import is_own_account
from tenure.schemas.system.retry import backoff
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE
from tenure.services.slurm.container_options import ContainerOptions
from tenure.services.slurm.resources import ResourceRequest
from tenure.services.slurm.running.allocator import HostAllocation, SharingOptions, StepAllocator
from tenure.services.slurm.running.step_log import StepLog
from tenure.services.slurm.running.variables import VISIBLE
from tenure.services.slurm.step_records import Use

SUBMITTER_DONE = SIGHUP  # The srun that submitted a job sends this once it has all the output.
CONNECT_SECONDS = 60  # A step may start before the main process listens.
RETRY_SECONDS = 0.02


class PlaceStep(Frozen, frozen=True, tag="Ask"):
    resources: ResourceRequest = msgspec.field(name="wish")
    sharing: SharingOptions = msgspec.field(name="manner")
    container: ContainerOptions | None = None
    later: tuple["PlaceStep", ...] = ()  # the other parts of a heterogeneous step
    name: str = ""


class StepPlaced(Frozen, frozen=True, tag="Placed"):
    number: int
    variables: dict[str, str]  # the job's SLURM_ variables
    allocations: list[HostAllocation] = msgspec.field(name="portions")
    containers: tuple[ContainerOptions | None, ...] = ()  # for each part
    visible: dict[str, str] = {}  # noqa: RUF012 (the job's GPUs on this host, which srun may not see)


class StepRefused(Frozen, frozen=True, tag="Refused"):
    reason: str


class SendSignal(Frozen, frozen=True, tag="Signal"):
    number: int
    to_shell: bool = False
    to_steps: bool = True


class Requeued(Frozen, frozen=True, tag="Requeued"):
    """The job has asked for its own requeue, so it has finished saving."""


class StepEnded(Frozen, frozen=True, tag="Ended"):
    step: int
    code: int
    use: Use | None = None
    use_on_first_host: Use = Use()


Message = PlaceStep | StepPlaced | StepRefused | SendSignal | Requeued | StepEnded
Event = SendSignal | Requeued | StepEnded


class StepConnection:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send(self, message: Message) -> None:
        with suppress(OSError):  # Whoever reads this connection will see that it closed.
            self._connection.sendall(msgspec.json.encode(message) + b"\n")

    def __iter__(self) -> Iterator[Message]:
        with suppress(OSError), self._connection, self._connection.makefile("rb") as lines:
            yield from (msgspec.json.decode(line, type=Message) for line in lines)


class StepServer:
    """Serves from its own threads, and passes each `Event` to `notify`."""

    def __init__(
        self,
        allocator: StepAllocator,
        log: StepLog,
        variables: dict[str, str],
        notify: Callable[[Event], None],
        container: ContainerOptions | None = None,
    ) -> None:
        """`container` is for the steps that name none."""
        self._allocator, self._variables, self._notify = allocator, variables, notify
        self._container, self._log = container, log
        self._images: dict[str, str] = {}  # by --container-name
        self._changed = threading.Condition()
        self._steps: dict[int, StepConnection] = {}
        self.steps_begun = 0
        self._is_closed = False
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(_address())
        self._listener.listen(socket.SOMAXCONN)
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return bool(self._steps)

    def signal_steps(self, number: int) -> None:
        with self._changed:
            for step in self._steps.values():
                step.send(SendSignal(number))

    def close(self) -> None:
        """Start no more steps. Those that are running get signals only from `signal_steps`."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            if is_own_account(connection):
                step = StepConnection(connection)
                threading.Thread(target=self._serve, args=(step,), daemon=True).start()
            else:
                connection.close()

    def _serve(self, step: StepConnection) -> None:
        messages = iter(step)
        match next(messages, None):
            case SendSignal() | Requeued() as event:
                self._notify(event)
            case PlaceStep() as request:
                try:
                    self._serve_placed(self._place(request, step), step, messages)
                except BadInput as refusal:
                    step.send(StepRefused(str(refusal)))

    def _place(self, request: PlaceStep, step: StepConnection) -> StepPlaced:
        parts = request, *request.later
        visible = {name: os.environ[name] for name in VISIBLE if name in os.environ}
        with self._changed:
            containers = tuple(self._with_image(part.container) for part in parts)
            while not self._is_closed:
                if found := self._allocator.allocate([(p.resources, p.sharing) for p in parts]):
                    number = self.steps_begun
                    placed = StepPlaced(number, self._variables, found, containers, visible)
                    self.steps_begun += 1
                    self._steps[placed.number] = step
                    self._log.begin_step(number, request.name, found)
                    step.send(placed)
                    return placed
                self._changed.wait()
        raise BadInput("the job is stopping, so no step starts.")

    def _with_image(self, container: ContainerOptions | None) -> ContainerOptions | None:
        if container is None or not container.name:
            return container or self._container
        if container.image:
            self._images.setdefault(container.name, container.image)
        if container.name not in self._images:
            raise BadInput(
                f"no step of this job has made a container named {container.name}. "
                "Add --container-image."
            )
        return replace(container, image=self._images[container.name])

    def _serve_placed(
        self, placed: StepPlaced, step: StepConnection, messages: Iterator[Message]
    ) -> None:
        ended = StepEnded(placed.number, 1)
        for message in messages:
            if isinstance(message, StepEnded):
                ended = message
            elif not self._is_closed:
                # A step sends us each SIGTERM that it gets, and acts only if we send it back. While
                # the job is stopping, such a signal was meant for the script.
                step.send(message)
        with self._changed:
            self._log.end_step(placed.number, ended.code, ended.use, ended.use_on_first_host)
            del self._steps[placed.number]
            self._allocator.release(placed.allocations)
            self._changed.notify_all()
        self._notify(ended)


def connect() -> StepConnection:
    for pause in backoff(RETRY_SECONDS, RETRY_SECONDS, timeout=CONNECT_SECONDS):
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(_address()) == 0 and is_own_account(connection):
            return StepConnection(connection)
        connection.close()
        time.sleep(pause)
    raise Unavailable("the job's main process does not answer. See `tenure logs`.")


def _address() -> str:
    """An abstract socket leaves no file behind. The tag tells clusters on one machine apart."""
    job, run, tag = (os.environ[name] for name in ("TENURE_JOB_ID", "TENURE_RUN", TAG_VARIABLE))
    return f"\0tenure-slurm-{job}-{run}-{zlib.crc32(tag.encode())}"


if __name__ == "__main__":
    connect().send(msgspec.json.decode(sys.argv[1], type=SendSignal | Requeued))
