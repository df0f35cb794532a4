"""All that passes between an agent and a supervisor: a request, and then the run's folder.

    record    a slot: the run's GPUs, whether it was started, and how it ended
    control   a FIFO: a byte for each order. It has a reader for as long as anything may be running
    output    what the run wrote
    shipped   a slot: how much of that the API has

The FIFO's reading end is open before the request is sent, and travels with it. So a restarted
agent knows a live run by its reader, even in mid-launch, and no reused pid can mislead it.
"""

from enum import Enum
from pathlib import Path
from typing import NamedTuple

from tenure.services.agent.supervision.slot import read_slot, write_slot

TAG_VARIABLE = "TENURE_RUN_TAG"


class Control(Enum):
    PREEMPT = b"p"  # the stop signal, once the minimum runtime has passed
    STOP = b"s"  # the stop signal now
    KILL = b"k"  # no signal and no grace


class Request(NamedTuple):
    """What a supervisor is to run. `account` is None for the agent's own."""

    run_folder: str
    argv: list[str]
    folder: str
    environment: dict[str, str] | None
    variables: dict[str, str]
    account: str | None
    min_runtime_seconds: float
    grace_seconds: float


class Record(NamedTuple):
    """`tag` is in the environment of the run's processes. `ending` is a value of `Ending`."""

    tag: str = ""
    gpu_mask: int = 0
    started: bool = False
    boot: str = ""
    supervisor: int = 0
    ending: str | None = None
    exit_code: int | None = None
    detail: str = ""

    @property
    def gpus(self) -> tuple[int, ...]:
        return tuple(gpu for gpu in range(self.gpu_mask.bit_length()) if self.gpu_mask >> gpu & 1)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.control = path / "control"
        self.output = path / "output"
        self.shipped = path / "shipped"

    def read(self) -> Record:
        try:
            return Record(**read_slot(self.path / "record") or {})
        except (ValueError, TypeError):
            return Record(started=True)  # It may have been, so it must not be started again.

    def write(self, record: Record, *, durable: bool) -> None:
        write_slot(self.path / "record", record._asdict(), durable=durable)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
