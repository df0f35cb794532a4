"""A host in Slurm's words."""

import math
from collections.abc import Sequence

from tenure.schemas.hosts import HostState
from tenure.schemas.http.hosts import HostView, PoolView
from tenure.services.slurm.notation import format_tres

SHORT_STATES = {
    "allocated": "alloc",
    "mixed": "mix",
    "idle": "idle",
    "draining": "drng",
    "drained": "drain",
    "down": "down",
    "down*": "down*",
}
_UNREADY = {
    HostState.DRAINING: "draining",
    HostState.DRAINED: "drained",
    HostState.REPAIRING: "drained",
    HostState.BROKEN: "down",
    HostState.LOST: "down*",
}


def state_of(host: HostView) -> str:
    if host.state != HostState.READY:
        return _UNREADY[host.state]
    is_full = not host.free_gpus if host.gpus else cpus_held(host) >= host.cpus
    return "idle" if not host.jobs else "allocated" if is_full else "mixed"


def cpus_held(host: HostView) -> int:
    return min(host.cpus, math.ceil(host.cpus_held))


def gpus_held(host: HostView) -> int:
    return host.gpus - host.free_gpus if host.jobs else 0


def gres_of(host: HostView, gpus: int) -> str:
    model = "_".join(host.gpu_model.lower().split())
    return ":".join(filter(None, ("gpu", model, str(gpus))))


def all_gres_of(host: HostView) -> str:
    return gres_of(host, host.gpus) if host.gpus else "(null)"


def features_of(host: HostView) -> str:
    return ",".join(host.labels) or "(null)"


def tres_of(hosts: Sequence[HostView], nodes: bool = False) -> str:
    cpus, memory = sum(host.cpus for host in hosts), sum(host.memory_mib for host in hosts)
    amounts = {"cpu": cpus, "mem": memory, "node": nodes and len(hosts), "billing": cpus}
    return format_tres(amounts | {"gres/gpu": sum(host.gpus for host in hosts)})


def default_pool(pools: Sequence[PoolView]) -> str | None:
    """The pool to show as the default. Tools send every job there, so prefer one with GPUs."""
    open_to_all = [pool for pool in pools if not pool.by_request]
    return min(open_to_all, key=lambda pool: not pool.gpus).name if open_to_all else None
