"""Gives a job's steps their hosts, CPUs and GPUs, so that steps side by side do not share any."""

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
    skip: int = 0  # --relative: how many of the job's first hosts to pass over


class HostAllocation(Frozen, frozen=True):
    """A step's part of one host. GPUs are indices into the job's, and a task's None is all."""

    host: str
    gpus_of_tasks: tuple[tuple[int, ...] | None, ...]
    cpus: int = 0
    gpus: tuple[int, ...] = ()


class _HostNeed(NamedTuple):
    tasks: int
    cpus: int
    gpus: int


class StepAllocator:
    def __init__(self, layout: TaskLayout, hosts: list[str]) -> None:
        self._layout, self._hosts = layout, hosts
        self._held: dict[str, list[HostAllocation]] = {host: [] for host in hosts}

    def allocate(
        self, wanted: ResourceRequest, sharing: SharingOptions
    ) -> list[HostAllocation] | None:
        """Gives None if the step must wait for others to end."""
        wanted = self._with_the_jobs_binding(wanted)
        hosts = self._allowed(wanted, sharing)
        needs = self._needs(wanted, sharing.exact, len(hosts))
        free = [host for host in hosts if sharing.overlap or self._has_room(host, needs[0])]
        chosen = set(sorted(free, key=lambda host: len(self._held[host]))[: len(needs)])
        if len(chosen) < len(needs):
            return None
        pairs = zip((host for host in hosts if host in chosen), needs, strict=True)
        allocations = [self._allocation(host, need, wanted, sharing) for host, need in pairs]
        for held in allocations:
            self._held[held.host].append(held)
        return allocations

    def release(self, allocations: list[HostAllocation]) -> None:
        for held in allocations:
            self._held[held.host].remove(held)

    def _with_the_jobs_binding(self, wanted: ResourceRequest) -> ResourceRequest:
        if wanted.gpus or wanted.gpus_per_node or wanted.gpus_per_task or wanted.tasks_per_gpu:
            return wanted
        job = self._layout
        return replace(wanted, gpus_per_task=job.gpus_per_task, tasks_per_gpu=job.tasks_per_gpu)

    def _allowed(self, wanted: ResourceRequest, sharing: SharingOptions) -> list[str]:
        if unknown := [host for host in wanted.on if host not in self._hosts]:
            raise BadInput(
                f"{unknown[0]} is not one of the job's nodes, which are {', '.join(self._hosts)}."
            )
        hosts = [h for h in self._hosts[sharing.skip :] if h in (wanted.on or [h])]
        hosts = [host for host in hosts if host not in wanted.not_on]
        if (asked := wanted.nodes_implied() or 1) > len(hosts):
            raise BadInput(f"Only allocated {len(hosts)} nodes asked for {asked}")
        return hosts

    def _needs(self, wanted: ResourceRequest, exact: bool, allowed: int) -> list[_HostNeed]:
        job, nodes = self._layout, wanted.nodes_implied() or allowed
        if not (wanted.gpus or wanted.gpus_per_node) and wanted.tasks_per_gpu:
            count = wanted.tasks_on(nodes) or wanted.tasks_per_gpu * job.gpus * nodes
        else:
            count = wanted.tasks_on(nodes) or sum(job.tasks[:nodes])
        tasks = spread(count, min(nodes, count))
        if (gpus := wanted.gpus_on_each(tasks)) > job.gpus:
            raise BadInput(
                f"the step asks for {plural(gpus, 'GPU')} on a node, and the job has {job.gpus}. "
                "Ask sbatch for more, or srun for fewer."
            )
        each = (wanted.cpus_per_task or job.cpus_per_task) * exact
        return [_HostNeed(count, min(count * each, job.cpus), gpus) for count in tasks]

    def _has_room(self, host: str, need: _HostNeed) -> bool:
        cpus = self._layout.cpus - sum(held.cpus for held in self._held[host])
        return need.cpus <= cpus and need.gpus <= len(self._free_gpus(host))

    def _free_gpus(self, host: str) -> list[int]:
        held = {gpu for held in self._held[host] for gpu in held.gpus}
        return [gpu for gpu in range(self._layout.gpus) if gpu not in held]

    def _allocation(
        self, host: str, need: _HostNeed, wanted: ResourceRequest, sharing: SharingOptions
    ) -> HostAllocation:
        indices = range(self._layout.gpus) if sharing.overlap else self._free_gpus(host)
        gpus = tuple(indices[: need.gpus])

        def of_task(task: int) -> tuple[int, ...] | None:
            if sharing.binds_gpus and wanted.gpus_per_task:
                return gpus[task * wanted.gpus_per_task :][: wanted.gpus_per_task]
            if sharing.binds_gpus and wanted.tasks_per_gpu:
                return gpus[task // wanted.tasks_per_gpu :][:1]
            return gpus or None

        bound = tuple(map(of_task, range(need.tasks)))
        if sharing.overlap:  # It keeps nothing from other steps.
            return HostAllocation(host, bound)
        return HostAllocation(host, bound, need.cpus, gpus)
