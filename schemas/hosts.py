"""What a host offers, and the assignment that its agent makes true."""

import re
from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Condition, Health, Usage
from tenure.schemas.units import Millis


class HostSpec(Frozen, frozen=True):
    """A host as its agent found it. `agent` changes when the agent has lost its records."""

    name: str
    gpus: int
    cpus: int
    gpu_model: str = ""
    agent: str = ""


class HostState(StrEnum):
    READY = "ready"
    DRAINING = "draining"
    DRAINED = "drained"
    REPAIRING = "repairing"
    BROKEN = "broken"
    LOST = "lost"


class Cause(StrEnum):
    """Why a host is drained. It is ready again once no cause is left."""

    OPERATOR = "operator"
    MAINTENANCE = "maintenance"
    FAULT = "fault"


class Order(StrEnum):
    """What an agent is to do with a run."""

    RUN = "run"
    PREEMPT = "preempt"  # signal it once it has really had its minimum runtime
    STOP = "stop"  # signal it now


class AssignedRun(Frozen, frozen=True):
    """One host's part of a run. `hosts` is the whole gang, in order of rank."""

    job: int
    run: int
    gpus: tuple[int, ...]
    hosts: tuple[str, ...]
    min_runtime: Millis
    grace: Millis
    order: Order = Order.RUN
    lease_term: Millis | None = None  # It must be gone this long after the host was last heard.
    idle: bool = False  # as the scheduler believes of this part


class Care(Frozen, frozen=True):
    """What the scheduler believes of a host's health, and what it wants done about it.

    `repairs` counts every repair ever ordered for the host. `repairing` is the command of the
    last, until its end is known. `avoided` are GPUs that something outside any run keeps busy.
    """

    condition: Condition = Condition.WELL
    repairs: int = 0
    repairing: str | None = None
    avoided: tuple[int, ...] = ()


class Assignment(Frozen, frozen=True):
    """The runs that a host should hold as of a step. A run leaves it once its exit is known.

    `cluster` is the hash of the journal's first step. `joined` is the host as the scheduler
    knows it, and null if it has never joined or is lost.
    """

    cluster: str
    step: int
    joined: HostSpec | None
    runs: tuple[AssignedRun, ...]
    heartbeat_every: Millis
    health: Health = Health()
    usage: Usage = Usage()
    care: Care = Care()


def find_name_fault(host: str) -> str | None:
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", host):
        return None
    return f"{host[:130]!r} is no host name. Use up to 128 letters, digits, '.', '_' and '-'."
