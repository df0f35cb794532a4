"""The nodes, tasks, CPUs and GPUs that flags ask for, of a cluster or of a job."""

import re
from collections.abc import Iterator

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.services.slurm.notation import expand_hosts, parse_count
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
    counts = {name: parse_count(f, given[f]) for f, name in _COUNTS.items() if f in given}
    if "nodes" in given:
        least, _, most = given["nodes"].partition("-")
        counts["nodes"] = parse_count("nodes", least)
        parse_count("nodes", most or least, counts["nodes"])  # A range gets its minimum.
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
        on=tuple(dict.fromkeys(expand_hosts(given.get("nodelist", "")))),
        not_on=tuple(expand_hosts(given.get("exclude", ""))),
    )


def _generic_resources(given: Flags) -> Iterator[tuple[str, str, str, int]]:
    """The flag, name, model and count of each item such as `gpu:a100:2`."""
    for flag in ("gres", *_GPUS):
        for each in split_flag(given, flag):
            text = re.sub("^gres[:/]", "", each) if flag == "gres" else f"gpu:{each}"
            found = re.fullmatch(r"([\w.-]+)(?::(?![-+.0-9]+$)([\w.-]+))?(?::([0-9]{1,7}))?", text)
            if not found or (flag != "gres" and not found[3]):
                example = "gpu:2 or gpu:a100:2" if flag == "gres" else "2 or a100:2"
                raise BadInput(f"--{flag} is {each!r}. Write it like {example}.")
            if found[1].lower() != "none":
                yield flag, found[1], found[2] or "", int(found[3] or 1)
