"""The nodes, tasks, CPUs and GPUs that flags ask for, of a cluster or of a job."""

import re
from collections.abc import Iterator
from math import prod
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.host_lists import expand_hosts
from tenure.schemas.system.text_files import read_text
from tenure.services.slurm.notation import parse_count, parse_node_counts
from tenure.services.slurm.options import Flags, split_flag

_COUNTS = {
    "ntasks": "tasks",
    "ntasks-per-node": "tasks_per_node",
    "ntasks-per-gpu": "tasks_per_gpu",
    "cpus-per-task": "cpus_per_task",
    "cpus-per-gpu": "cpus_per_gpu",
    "mincpus": "cpus_per_node",
}
_GPUS = {"gpus": "gpus", "gpus-per-node": "gpus_per_node", "gpus-per-task": "gpus_per_task"}
_TOPOLOGY = ("sockets-per-node", "cores-per-socket", "threads-per-core")
_ONE_THREAD = ("nomultithread", "compute_bound", "memory_bound")


class ResourceRequest(Frozen, frozen=True):
    """A count is 0 if no flag sets it. `on` is from --nodelist, and `not_on` from --exclude."""

    nodes: int = 0
    tasks: int = 0
    tasks_per_node: int = 0
    tasks_per_gpu: int = 0
    cpus_per_task: int = 0
    cpus_per_gpu: int = 0
    cpus_per_node: int = 0
    gpus: int = 0
    gpus_per_node: int = 0
    gpus_per_task: int = 0
    gpu_models: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    on: tuple[str, ...] = ()
    not_on: tuple[str, ...] = ()

    def nodes_implied(self) -> int:
        """The number of nodes that the flags set or imply, or 0."""
        pairs = (self.tasks, self.tasks_per_node), (self.gpus, self.gpus_per_node)
        quotients = (-(-total // each) for total, each in pairs if total and each)
        return self.nodes or len(self.on) or next(quotients, 0)

    def tasks_on(self, nodes: int) -> int:
        """The number of tasks in all that the flags set or imply for so many nodes, or 0."""
        gpus = self.gpus or self.gpus_per_node * nodes
        return (
            self.tasks
            or self.tasks_per_node * nodes
            or self.tasks_per_gpu * gpus
            or (self.gpus_per_task and gpus // self.gpus_per_task)
        )

    def gpus_on_each(self, tasks: tuple[int, ...]) -> int:
        """Every node gets the same number, so an uneven total is rounded up."""
        return (
            self.gpus_per_node
            or -(-self.gpus // len(tasks))
            or self.gpus_per_task * tasks[0]
            or (self.tasks_per_gpu and -(-tasks[0] // self.tasks_per_gpu))
        )


def spread(tasks: int, nodes: int) -> tuple[int, ...]:
    """Each node's number of tasks. If they do not divide evenly, the first nodes get more."""
    return tuple(tasks // nodes + (node < tasks % nodes) for node in range(nodes))


def requested_resources(given: Flags) -> ResourceRequest:
    given = with_plain_flags(given)
    counts = {name: parse_count(f, given[f]) for f, name in _COUNTS.items() if f in given}
    if "nodes" in given:
        counts["nodes"] = parse_node_counts(given["nodes"])[0]
    models, devices = [], []
    for flag, name, model, count in _generic_resources(given):
        if name == "gpu":
            counts[_GPUS.get(flag, "gpus_per_node")] = count
            models += [model] if model and count else []
        elif count:
            devices.append(f"{name}:{count}" + (f",model={model}" if model else ""))
    if len(set(models)) > 1:
        raise BadInput(f"it asks for {' and '.join(models)} GPUs. A job has one model: choose one.")
    return ResourceRequest(
        **counts,
        gpu_models=tuple(models[:1]),
        devices=tuple(devices),
        on=_hosts(given.get("nodelist", "")),
        not_on=_hosts(given.get("exclude", "")),
    )


def with_plain_flags(given: Flags) -> Flags:
    """Adds the usual flags for what --tres-per-task, --gpus-per-socket and others say."""
    plain = dict(zip(_TOPOLOGY, given.get("extra-node-info", "").split(":"), strict=False))
    plain = {flag: count for flag, count in plain.items() if count not in ("", "*")}
    if any(hint in _ONE_THREAD for hint in split_flag(given, "hint")):
        plain.setdefault("threads-per-core", "1")
    if "nodefile" in given:
        plain["nodelist"] = str(Path(given["nodefile"]).absolute())
    for each in split_flag(given, "tres-per-task"):
        found = re.fullmatch(r"(?:(cpu)|(?:gres[/:])?gpu(:[\w.-]+)??)[:=]([0-9]+)", each)
        if not found:
            raise BadInput(f"--tres-per-task has {each!r}. Write it like cpu=4,gres/gpu=1.")
        count = f"{found[2] or ''}:{found[3]}".removeprefix(":")
        plain["cpus-per-task" if found[1] else "gpus-per-task"] = count
    if "gpus-per-socket" in given:
        if not (sockets := (plain | given).get("sockets-per-node")):
            raise BadInput("--gpus-per-socket needs --sockets-per-node. Or use --gpus-per-node.")
        model, colon, count = given["gpus-per-socket"].rpartition(":")
        gpus = parse_count("gpus-per-socket", count) * parse_count("sockets-per-node", sockets)
        plain["gpus-per-node"] = f"{model}{colon}{gpus}"
    return plain | given


def threads_per_node(given: Flags) -> int:
    """The product of the sockets, cores and threads that flags name, or 0 if they name none."""
    given = with_plain_flags(given)
    counts = [
        parse_count(flag, given[flag].partition("-")[0]) for flag in _TOPOLOGY if flag in given
    ]
    return prod(counts) if counts else 0


def _hosts(text: str) -> tuple[str, ...]:
    """Text with a slash names a file of hosts, where `h-1*4` is a host with its tasks."""
    is_file = "/" in text
    listed = re.sub(r"#.*|\*[0-9]+", "", read_text(Path(text))) if is_file else text
    if not (hosts := tuple(dict.fromkeys(expand_hosts(listed)))) and is_file:
        raise BadInput(f"{text} names no host. Write one on each line.")
    return hosts


def _generic_resources(given: Flags) -> Iterator[tuple[str, str, str, int]]:
    """The flag, name, model and count of each item such as `gpu:a100:2`."""
    for flag in (*_GPUS, "gres"):  # As in Slurm, --gres overrules --gpus-per-node.
        for each in split_flag(given, flag):
            text = re.sub("^gres[:/]", "", each) if flag == "gres" else f"gpu:{each}"
            found = re.fullmatch(r"([\w.-]+)(?::(?![-+.0-9]+$)([\w.-]+))?(?::([0-9]{1,7}))?", text)
            if not found or (flag != "gres" and not found[3]):
                example = "gpu:2 or gpu:a100:2" if flag == "gres" else "2 or a100:2"
                raise BadInput(f"--{flag} is {each!r}. Write it like {example}.")
            if found[1].lower() != "none":
                yield flag, found[1], found[2] or "", int(found[3] or 1)
