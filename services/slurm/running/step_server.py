"""Where a job's steps meet its main process: a socket on the first host, with a line for each.

A step says what it wishes, is told its place once there is room, and from then on gets signals.
Run as a program, this takes a message from `scancel` or `scontrol` to the desk.
"""

import os
import socket
import struct
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from signal import SIGHUP
from typing import TYPE_CHECKING

import msgspec

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.frozen import Frozen
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE
from tenure.services.slurm.plan import module_command
from tenure.services.slurm.resources import ResourceRequest
from tenure.services.slurm.running.allocator import HostAllocation, SharingOptions, StepAllocator

if TYPE_CHECKING:
    pass

DISMISS = SIGHUP  # from the srun that submitted a job, once it has all its output
OPENING_SECONDS = 60  # A step may come before the main process is ready.
RETRY_SECONDS = 0.02


class PlaceStep(Frozen, frozen=True, tag="Ask"):
    wish: ResourceRequest
    manner: SharingOptions


class StepPlaced(Frozen, frozen=True, tag="Placed"):
    number: int
    portions: list[HostAllocation]
    variables: dict[str, str]  # of the job


class StepRefused(Frozen, frozen=True, tag="Refused"):
    reason: str


class SendSignal(Frozen, frozen=True, tag="Signal"):
    number: int
    to_shell: bool = False
    to_steps: bool = True


class Requeued(Frozen, frozen=True, tag="Requeued"):
    """The job has asked for its own requeue, so whatever it had to save is saved."""


class StepEnded(Frozen, frozen=True, tag="Ended"):
    step: int
    code: int


Message = PlaceStep | StepPlaced | StepRefused | SendSignal | Requeued | StepEnded
Event = SendSignal | Requeued | StepEnded


class StepConnection:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send(self, message: Message) -> None:
        with suppress(OSError):  # Its reader learns of the end.
            self._connection.sendall(msgspec.json.encode(message) + b"\n")

    def __iter__(self) -> Iterator[Message]:
        with suppress(OSError), self._connection, self._connection.makefile("rb") as lines:
            yield from (msgspec.json.decode(line, type=Message) for line in lines)


class StepServer:
    """`tell` gets the signals for the shell, word of a requeue, and each step's end."""

    def __init__(
        self, ledger: StepAllocator, variables: dict[str, str], tell: Callable[[Event], None]
    ) -> None:
        self._ledger, self._variables, self._tell = ledger, variables, tell
        self._change = threading.Condition()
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
        with self._change:
            for line in self._steps.values():
                line.send(SendSignal(number))

    def close(self) -> None:
        """No more steps start, and those that run get only the signals that the desk chooses."""
        with self._change:
            self._is_closed = True
            self._change.notify_all()

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            if _is_ours(connection):
                threading.Thread(
                    target=self._serve, args=(StepConnection(connection),), daemon=True
                ).start()
            else:
                connection.close()

    def _serve(self, line: StepConnection) -> None:
        messages = iter(line)
        match next(messages, None):
            case SendSignal() | Requeued() as event:
                self._tell(event)
            case PlaceStep() as ask:
                try:
                    self._attend(self._place(ask, line), line, messages)
                except BadInput as refusal:
                    line.send(StepRefused(str(refusal)))

    def _place(self, ask: PlaceStep, line: StepConnection) -> StepPlaced:
        with self._change:
            while not self._is_closed:
                if portions := self._ledger.take(ask.wish, ask.manner):
                    placed = StepPlaced(self.steps_begun, portions, self._variables)
                    self.steps_begun += 1
                    self._steps[placed.number] = line
                    line.send(placed)
                    return placed
                self._change.wait()
        raise BadInput("the job is stopping, so no step starts.")

    def _attend(
        self, placed: StepPlaced, line: StepConnection, messages: Iterator[Message]
    ) -> None:
        ended = StepEnded(placed.number, 1)
        for message in messages:
            if isinstance(message, StepEnded):
                ended = message
            elif not self._is_closed:  # Else it is the stop signal that its shell was sent.
                line.send(message)
        with self._change:
            del self._steps[placed.number]
            self._ledger.give_back(placed.portions)
            self._change.notify_all()
        self._tell(ended)


def connect() -> StepConnection:
    deadline = time.monotonic() + OPENING_SECONDS
    while time.monotonic() < deadline:
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(_address()) == 0 and _is_ours(connection):
            return StepConnection(connection)
        connection.close()
        time.sleep(RETRY_SECONDS)
    raise Unavailable("the job's main process does not answer. See `tenure logs`.")


def send_from_outside(client: "ExecClient", job: int, message: SendSignal | Requeued) -> None:
    """From anywhere, by entering the job on its first host."""
    words = [*module_command("running.desk"), msgspec.json.encode(message).decode()]
    with client.enter(job, words) as courier:
        if courier.wait():
            raise BadInput(f"job {job} could not be signalled. See `tenure logs {job}`.")


def _address() -> str:
    """It has no file, so it leaves nothing behind. The tag tells clusters on one machine apart."""
    job, run, tag = (os.environ[name] for name in ("TENURE_JOB_ID", "TENURE_RUN", TAG_VARIABLE))
    return f"\0tenure-slurm-{job}-{run}-{zlib.crc32(tag.encode())}"


def _is_ours(connection: socket.socket) -> bool:
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    uid: int = struct.unpack("iII", peer)[1]
    return uid == os.getuid()


if __name__ == "__main__":
    connect().send(msgspec.json.decode(sys.argv[1], type=SendSignal | Requeued))
