"""Gives a job's steps their hosts, CPUs and GPUs, so that steps side by side do not share any."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.wording import plural
from tenure.services.slurm.components import Component
from tenure.services.slurm.plan import TaskLayout
from tenure.services.slurm.resources import ResourceRequest
from tenure.services.slurm.running.gpu_binding import bound_gpus

MAX_TASKS_PER_NODE = 512  # Slurm's default, which holds under --overcommit too


class SharingOptions(Frozen, frozen=True):
    """A step that is `exact` has CPUs to itself. One that may `overlap` never waits."""

    exact: bool = False
    overlap: bool = False
    binds_gpus: bool = True
    skip: int = 0  # --relative: how many of the job's first hosts to pass over
    overcommit: bool = False
    has_no_gpus: bool = False  # It asked for none. A step that does not ask sees them all.
    gpu_binding: str = ""
    is_launcher: bool = False  # Its tasks are mpirun's daemons, which start the real ones.
    group: int | None = None  # --het-group. Without it, a step's parts take the groups in order.


class HostAllocation(Frozen, frozen=True):
    """A step's part of one host. GPUs are indices into the job's, and None is all of them.

    `cpus` and `gpus` are kept from other steps. The step may use `step_cpus` and `step_gpus`.
    """

    host: str
    gpus_of_tasks: tuple[tuple[int, ...] | None, ...]
    cpus: int = 0
    gpus: tuple[int, ...] = ()
    step_cpus: int = 0
    step_gpus: tuple[int, ...] | None = None
    group: int = 0
    part: int = 0  # of a heterogeneous step


class _Node(NamedTuple):
    """What one of the job's components has on one host."""

    host: str
    tasks: int
    cpus: int
    gpus: tuple[int, ...]
    held: list[HostAllocation]


class StepAllocator:
    def __init__(self, components: Sequence[Component]) -> None:
        self._layouts = [each.layout for each in components]
        self._nodes: list[dict[str, _Node]] = [{} for _ in components]
        for nodes, component in zip(self._nodes, components, strict=True):
            layout, hosts = component.layout, component.hosts
            sizes = zip(hosts, layout.tasks, layout.cpus_by_node, layout.gpus_by_node, strict=True)
            for host, tasks, cpus, gpus in sizes:
                nodes[host] = _Node(host, tasks, cpus, tuple(range(gpus)), [])

    def allocate(
        self, parts: Sequence[tuple[ResourceRequest, SharingOptions]]
    ) -> list[HostAllocation] | None:
        """Gives None if the step must wait for others to end."""
        if allocations := self._hold(parts):
            return allocations
        self._refuse_if_too_large(parts)
        return None

    def release(self, allocations: list[HostAllocation]) -> None:
        for each in allocations:
            self._nodes[each.group][each.host].held.remove(each)

    def _hold(
        self, parts: Sequence[tuple[ResourceRequest, SharingOptions]]
    ) -> list[HostAllocation] | None:
        """All the parts, or none."""
        held: list[HostAllocation] = []
        for number, (wanted, sharing) in enumerate(parts):
            try:
                found = self._part(number, wanted, sharing).place()
            except BadInput:
                self.release(held)
                raise
            if found is None:
                self.release(held)
                return None
            for each in found:
                held.append(replace(each, part=number))
                self._nodes[each.group][each.host].held.append(held[-1])
        return held

    def _refuse_if_too_large(self, parts: Sequence[tuple[ResourceRequest, SharingOptions]]) -> None:
        pairs = zip(self._layouts, self._nodes, strict=True)
        idle = StepAllocator([Component(layout, tuple(nodes)) for layout, nodes in pairs])
        if idle._hold(parts):
            return
        for part in (idle._part(number, *each) for number, each in enumerate(parts)):
            if not part.place():
                raise BadInput(part.shortfall())
        raise BadInput("the step's parts together ask for more than the job has. Ask for less.")

    def _part(self, number: int, wanted: ResourceRequest, sharing: SharingOptions) -> "_Part":
        count = len(self._layouts)
        group = (number if count > 1 else 0) if sharing.group is None else sharing.group
        if group >= count:
            raise BadInput(
                f"there is no --het-group={group}: "
                f"the job has {plural(count, 'component')}, counted from 0."
            )
        return _Part(
            wanted, replace(sharing, group=group), self._layouts[group], self._nodes[group]
        )


class _Part:
    """A step, or one part of a heterogeneous step, and the nodes that it may use."""

    def __init__(
        self,
        wanted: ResourceRequest,
        sharing: SharingOptions,
        job: TaskLayout,
        nodes: dict[str, _Node],
    ) -> None:
        names_gpus = wanted.gpus or wanted.gpus_per_node or wanted.gpus_per_task
        if not (names_gpus or wanted.tasks_per_gpu or sharing.has_no_gpus or sharing.is_launcher):
            wanted = replace(
                wanted, gpus_per_task=job.gpus_per_task, tasks_per_gpu=job.tasks_per_gpu
            )
        self._wanted, self._sharing = wanted, sharing
        self._overcommits = sharing.overcommit or job.overcommit
        self._task_cpus = wanted.cpus_per_task or job.cpus_per_task
        self._allowed = _allowed(wanted, sharing, nodes)
        count = wanted.nodes_implied() or len(self._allowed)
        if wanted.tasks and wanted.gpus and not wanted.nodes_implied():
            count = min(count, wanted.gpus)
        first = self._allowed[:count]
        self._tasks = (
            wanted.tasks_on(count)
            or wanted.tasks_per_gpu * sum(len(node.gpus) for node in first)
            or sum(node.tasks for node in first)
        )
        self._count = min(count, self._tasks)
        if 0 < wanted.gpus < self._count:
            raise BadInput(
                f"the step asks for {plural(wanted.gpus, 'GPU')} on {self._count} nodes, and each "
                f"needs one. Add --nodes={wanted.gpus}, or ask for more."
            )

    def place(self) -> list[HostAllocation] | None:
        """It tries the nodes with the fewest steps, and then those with the most room."""
        usable = [node for node in self._allowed if self._room(node)]
        least_busy = sorted(usable, key=lambda node: len(node.held))
        largest = sorted(usable, key=lambda n: (-len(self._free_gpus(n)), -self._room(n)))
        for order in (least_busy, largest) if len(usable) >= self._count else ():
            chosen = {node.host for node in order[: self._count]}
            nodes = [node for node in usable if node.host in chosen]
            if (tasks := self._tasks_on(nodes)) and (gpus := self._gpus_on(nodes, tasks)):
                return list(map(self._allocation, nodes, tasks, gpus))
        return None

    def shortfall(self) -> str:
        """Why it does not fit even when no other step runs."""
        wanted, nodes = self._wanted, self._allowed
        on = f"on {plural(self._count, 'node')}"
        if self._tasks > self._count * min(
            wanted.tasks_per_node or self._tasks, MAX_TASKS_PER_NODE
        ):
            most = min(wanted.tasks_per_node or self._tasks, MAX_TASKS_PER_NODE)
            return f"{self._tasks} tasks do not fit {on}, at most {most} on each. Ask for fewer."
        rooms = sorted(map(self._room_in_cpus, nodes), reverse=True)[: self._count]
        if sum(rooms) < self._tasks or not all(rooms):
            return (
                f"More processors requested than permitted: {plural(self._tasks, 'task')} of "
                f"{plural(wanted.cpus_per_task or 1, 'CPU')} {on}, where the job has at most "
                f"{max(node.cpus for node in nodes)} on each. "
                "Ask sbatch for more, or give srun --overcommit."
            )
        gpus = wanted.gpus_per_node * self._count or wanted.gpus
        by_tasks = self._tasks * wanted.gpus_per_task or self._tasks // (wanted.tasks_per_gpu or 1)
        has = sum(sorted((len(node.gpus) for node in nodes), reverse=True)[: self._count])
        return (
            f"the step asks for {plural(gpus or by_tasks, 'GPU')} for "
            f"{plural(self._tasks, 'task')} {on}, and the job has {has} there. "
            "Ask sbatch for more, or srun for fewer."
        )

    def _free_gpus(self, node: _Node) -> list[int]:
        held = set() if self._sharing.overlap else {g for each in node.held for g in each.gpus}
        return [gpu for gpu in node.gpus if gpu not in held]

    def _room(self, node: _Node) -> int:
        """How many of the step's tasks the node can take now."""
        wanted, free = self._wanted, len(self._free_gpus(node))
        if free < (wanted.gpus_per_node or min(wanted.gpus, 1)):
            return 0
        gpus = wanted.gpus_per_node or free
        return min(
            self._room_in_cpus(node),
            wanted.tasks_per_node or MAX_TASKS_PER_NODE,
            gpus // wanted.gpus_per_task if wanted.gpus_per_task else MAX_TASKS_PER_NODE,
            gpus * wanted.tasks_per_gpu if wanted.tasks_per_gpu else MAX_TASKS_PER_NODE,
        )

    def _room_in_cpus(self, node: _Node) -> int:
        """Only a step's own --cpus-per-task can refuse it. The job's says what it holds."""
        is_waiting = self._sharing.exact and not self._sharing.overlap
        if held := sum(each.cpus for each in node.held) * is_waiting:
            tasks = (node.cpus - held) // self._task_cpus
        else:
            tasks = node.cpus // (self._wanted.cpus_per_task or 1)
        return MAX_TASKS_PER_NODE if self._overcommits and (tasks or not held) else tasks

    def _tasks_on(self, nodes: list[_Node]) -> list[int] | None:
        rooms, of_job = list(map(self._room, nodes)), [node.tasks for node in nodes]
        if sum(of_job) == self._tasks and all(map(int.__le__, of_job, rooms)):
            return of_job
        together = self._wanted.tasks_per_gpu or 1  # The tasks of one GPU stay on one node.
        if self._tasks % together or self._tasks < together * len(nodes):
            together = 1
        shares = _deal(self._tasks // together, [room // together for room in rooms])
        return shares and [share * together for share in shares]

    def _gpus_on(self, nodes: list[_Node], tasks: list[int]) -> list[int] | None:
        wanted = self._wanted
        if wanted.gpus_per_node:
            return [wanted.gpus_per_node] * len(nodes)
        if wanted.gpus_per_task:
            return [count * wanted.gpus_per_task for count in tasks]
        if wanted.tasks_per_gpu:
            return [-(-count // wanted.tasks_per_gpu) for count in tasks]
        if wanted.gpus:
            return _deal(wanted.gpus, [len(self._free_gpus(node)) for node in nodes])
        return [0] * len(nodes)

    def _allocation(self, node: _Node, tasks: int, gpu_count: int) -> HostAllocation:
        wanted, sharing = self._wanted, self._sharing
        own = tuple(self._free_gpus(node)[:gpu_count])
        gpus = own if own or sharing.has_no_gpus else node.gpus
        binding = sharing.gpu_binding
        if not binding and sharing.binds_gpus and wanted.gpus_per_task:
            binding = f"per_task:{wanted.gpus_per_task}"
        elif not binding and sharing.binds_gpus and wanted.tasks_per_gpu:
            binding = f"single:{wanted.tasks_per_gpu}"
        # MIG slices are among the job's visible devices too, and have no index here.
        sees_all = not (own or sharing.has_no_gpus or (gpus and binding))
        cpus = min((1 if self._overcommits else tasks) * self._task_cpus, node.cpus)
        return HostAllocation(
            node.host,
            tuple(None if sees_all else bound_gpus(binding, task, gpus) for task in range(tasks)),
            cpus=cpus if sharing.exact and not sharing.overlap else 0,
            gpus=() if sharing.overlap else own,
            step_cpus=cpus if sharing.exact or wanted.cpus_per_task else node.cpus,
            step_gpus=None if sees_all else gpus,
            group=sharing.group or 0,
        )


def _allowed(
    wanted: ResourceRequest, sharing: SharingOptions, nodes: dict[str, _Node]
) -> list[_Node]:
    if unknown := [host for host in wanted.on if host not in nodes]:
        raise BadInput(f"{unknown[0]} is not one of the job's nodes, which are {', '.join(nodes)}.")
    hosts = [host for host in list(nodes)[sharing.skip :] if host in (wanted.on or [host])]
    hosts = [host for host in hosts if host not in wanted.not_on]
    if (asked := wanted.nodes_implied() or 1) > len(hosts):
        raise BadInput(f"Only allocated {len(hosts)} nodes asked for {asked}")
    return [nodes[host] for host in hosts]


def _deal(total: int, rooms: list[int]) -> list[int] | None:
    """Gives one to each in turn while it has room. None unless all fit, and each gets one."""
    if sum(rooms) < total or not all(rooms):
        return None
    turns = (at for turn in range(max(rooms)) for at, room in enumerate(rooms) if turn < room)
    dealt = Counter(at for at, _ in zip(turns, range(total), strict=False))
    return [dealt[at] for at in range(len(rooms))]


def ranks_by_node(counts: Sequence[int], plane: int, first: int) -> Iterator[tuple[int, ...]]:
    """The nodes take `plane` ranks each in turn. With 0, each takes all its own at once."""
    size = plane or max(counts)
    slots = sorted((task // size, at) for at, count in enumerate(counts) for task in range(count))
    ranks: list[list[int]] = [[] for _ in counts]
    for rank, (_, at) in enumerate(slots, first):
        ranks[at].append(rank)
    return map(tuple, ranks)
