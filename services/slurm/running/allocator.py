"""Places a job's steps on its hosts, so that those that run side by side get their own GPUs."""

from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.wording import plural
from tenure.services.slurm.plan import TaskLayout
from tenure.services.slurm.resources import ResourceRequest, spread


class SharingOptions(Frozen, frozen=True):
    """A step that is `exact` has CPUs to itself. One that may `overlap` never waits."""

    exact: bool = False
    overlap: bool = False
    binds_gpus: bool = True
    skip: int = 0  # so many of the job's first hosts


class HostAllocation(Frozen, frozen=True):
    """A step's part of one host. Each task has places among the job's GPUs, or None for all."""

    host: str
    gpus_of_tasks: tuple[tuple[int, ...] | None, ...]
    cpus: int = 0
    gpus: tuple[int, ...] = ()


class _Need(NamedTuple):
    tasks: int
    cpus: int
    gpus: int


class StepAllocator:
    def __init__(self, layout: TaskLayout, hosts: list[str]) -> None:
        self._layout, self._hosts = layout, hosts
        self._held: dict[str, list[HostAllocation]] = {host: [] for host in hosts}

    def take(self, wish: ResourceRequest, manner: SharingOptions) -> list[HostAllocation] | None:
        """None if it must wait for other steps to end."""
        wish = self._with_the_jobs_binding(wish)
        hosts = self._allowed(wish, manner)
        needs = self._needs(wish, manner, len(hosts))
        free = [host for host in hosts if manner.overlap or self._has_room(host, needs[0])]
        chosen = set(sorted(free, key=lambda host: len(self._held[host]))[: len(needs)])
        if len(chosen) < len(needs):
            return None
        in_order = (host for host in hosts if host in chosen)
        portions = [
            self._portion(*pair, wish, manner) for pair in zip(in_order, needs, strict=True)
        ]
        for portion in portions:
            self._held[portion.host].append(portion)
        return portions

    def give_back(self, portions: list[HostAllocation]) -> None:
        for portion in portions:
            self._held[portion.host].remove(portion)

    def _with_the_jobs_binding(self, wish: ResourceRequest) -> ResourceRequest:
        if wish.gpus or wish.gpus_per_node or wish.gpus_per_task or wish.tasks_per_gpu:
            return wish
        job = self._layout
        return replace(wish, gpus_per_task=job.gpus_per_task, tasks_per_gpu=job.tasks_per_gpu)

    def _allowed(self, wish: ResourceRequest, manner: SharingOptions) -> list[str]:
        if strangers := [host for host in wish.on if host not in self._hosts]:
            raise BadInput(f"{strangers[0]} is not the job's. It has {', '.join(self._hosts)}.")
        hosts = [h for h in self._hosts[manner.skip :] if h in (wish.on or [h])]
        hosts = [host for host in hosts if host not in wish.not_on]
        if (asked := wish.nodes_implied() or 1) > len(hosts):
            raise BadInput(f"Only allocated {len(hosts)} nodes asked for {asked}")
        return hosts

    def _needs(self, wish: ResourceRequest, manner: SharingOptions, allowed: int) -> list[_Need]:
        job, nodes = self._layout, wish.nodes_implied() or allowed
        if not (wish.gpus or wish.gpus_per_node) and wish.tasks_per_gpu:
            count = wish.tasks_on(nodes) or wish.tasks_per_gpu * job.gpus * nodes
        else:
            count = wish.tasks_on(nodes) or sum(job.tasks[:nodes])
        tasks = spread(count, min(nodes, count))
        if (gpus := wish.gpus_on_each(tasks)) > job.gpus:
            raise BadInput(
                f"the step asks for {plural(gpus, 'GPU')} on a node, and the job has {job.gpus}. "
                "Ask sbatch for more, or srun for fewer."
            )
        each = (wish.cpus_per_task or job.cpus_per_task) * manner.exact
        return [_Need(count, min(count * each, job.cpus), gpus) for count in tasks]

    def _has_room(self, host: str, need: _Need) -> bool:
        cpus = self._layout.cpus - sum(portion.cpus for portion in self._held[host])
        return need.cpus <= cpus and need.gpus <= len(self._free_gpus(host))

    def _free_gpus(self, host: str) -> list[int]:
        held = {place for portion in self._held[host] for place in portion.gpus}
        return [place for place in range(self._layout.gpus) if place not in held]

    def _portion(
        self, host: str, need: _Need, wish: ResourceRequest, manner: SharingOptions
    ) -> HostAllocation:
        places = range(self._layout.gpus) if manner.overlap else self._free_gpus(host)
        gpus = tuple(places[: need.gpus])

        def of_task(task: int) -> tuple[int, ...] | None:
            if manner.binds_gpus and wish.gpus_per_task:
                return gpus[task * wish.gpus_per_task :][: wish.gpus_per_task]
            if manner.binds_gpus and wish.tasks_per_gpu:
                return gpus[task // wish.tasks_per_gpu :][:1]
            return gpus or None

        bound = tuple(map(of_task, range(need.tasks)))
        return (
            HostAllocation(host, bound)
            if manner.overlap
            else HostAllocation(host, bound, need.cpus, gpus)
        )
