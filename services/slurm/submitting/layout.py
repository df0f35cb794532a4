"""Decides how many nodes a job gets, and the tasks, CPUs, GPUs and memory on each.

The totals are Slurm's. Where flags leave open what goes on which node, Slurm's answer depends on
what is free at the time, and here it is as even as it can be.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import CpusAndMemory, HostSpec
from tenure.schemas.http.hosts import HostView
from tenure.schemas.units import MiB, format_size
from tenure.schemas.wording import plural
from tenure.services.slurm.components import Node
from tenure.services.slurm.messages import warn
from tenure.services.slurm.notation import parse_memory, parse_node_counts
from tenure.services.slurm.options import Flags
from tenure.services.slurm.plan import TaskLayout
from tenure.services.slurm.resources import requested_resources, spread, threads_per_node
from tenure.services.slurm.submitting.constraints import host_filter
from tenure.services.slurm.submitting.partitions import Partitions

MAX_NODES = 10_000
_MEMORY_FLAGS = ("mem", "mem-per-cpu", "mem-per-gpu")


class HostKind(NamedTuple):
    """Hosts of one size in one pool."""

    pool: str
    spec: HostSpec

    @classmethod
    def of(cls, h: HostView) -> "HostKind":
        spec = HostSpec("", h.gpus, h.cpus, memory_mib=h.memory_mib, cpus_aside=h.cpus_aside)
        return cls(h.pool, spec)

    def most_with(self, gpus: int, is_exclusive: bool = False) -> CpusAndMemory:
        """What a job may have beside so many of the host's GPUs."""
        if is_exclusive or gpus:
            return CpusAndMemory(self.spec.cpus, self.spec.memory_mib)
        return self.spec.supply(False)

    def holds(self, node: Node, is_exclusive: bool = False) -> bool:
        cpus, memory = self.most_with(node.gpus, is_exclusive)
        has_memory = node.memory <= memory or not memory
        return node.gpus <= self.spec.gpus and node.cpus <= cpus and has_memory


class ComponentRequest:
    """What the flags of a job, or of one component of a heterogeneous job, ask for."""

    def __init__(self, given: Flags, partitions: Partitions) -> None:
        self.given, self._partitions = given, partitions
        self.wanted = wanted = requested_resources(given)
        self.is_exclusive = is_exclusive(given)
        has_gpus = wanted.gpus or wanted.gpus_on_each((1,)) or self.is_exclusive
        self.filter = host_filter(given.get("constraint", ""), wanted, bool(has_gpus), partitions)
        self.layout = self._lay_out()

    def nodes(self) -> list[Node]:
        """What to ask Tenure for. An amount of 0 takes its default, which is the GPUs' share."""
        layout = self.layout
        if self.is_exclusive:
            return [self._first_node(layout)] * len(layout.tasks)
        nodes = list(map(self._node, layout.cpus_by_node, layout.gpus_by_node))
        if not self._names_cpus and all(map(self._gets_enough_cpus, set(nodes))):
            nodes = [node._replace(cpus=0) for node in nodes]
        if any(parse_memory(self.given.get(flag, "1")) == 0 for flag in _MEMORY_FLAGS):
            most = {node: self._most_memory(node) for node in set(nodes)}
            self._warn_of_less_memory(nodes[0], most[nodes[0]])
            nodes = [node._replace(memory=most[node]) for node in nodes]
        return nodes

    def suited_pools(self) -> set[str]:
        return {kind.pool for kind in self._kinds_for(self._first_node(self.layout))}

    def task_count(self, nodes: int) -> int:
        """The number of tasks that the flags set or imply, or 0."""
        per_node = threads_per_node(self.given) if self.wanted.nodes else 0
        implied = nodes if self.wanted.gpus_per_task else 0
        return self.wanted.tasks_on(nodes) or per_node * nodes or implied

    def task_slots(self, tasks: Sequence[int], gpus: Sequence[int]) -> list[int]:
        """As in Slurm, a node has room for all the tasks that any flag allows on it."""
        per_node, per_gpu = self.wanted.tasks_per_node, self.wanted.tasks_per_gpu
        return [max(own, per_node, per_gpu * held) for own, held in zip(tasks, gpus, strict=True)]

    def _lay_out(self) -> TaskLayout:
        """If no number of nodes fits it takes the fewest, so that the refusal quotes the flags."""
        counts = self._node_counts()
        more = counts[1 : sum(self._kinds.values())] if len(counts) > 1 else ()
        layouts = (self._layout_on(count) for count in (counts[0], *more))
        valid = (each for each in layouts if not any(self._faults(each)))
        if not (layout := self._first_with_room(valid) if more else next(valid, None)):
            raise BadInput(next(self._faults(self._layout_on(counts[0]))))
        if len(layout.tasks) < counts[0]:
            tasks = plural(sum(layout.tasks), "task")
            warn(f"--nodes is cut to {len(layout.tasks)}, as there is no more than {tasks}.")
        if layout.cpus > 1 and not (layout.gpus or self.is_exclusive or self._partitions.can_grow):
            self._check_cpus_without_gpus(layout.cpus)
        return layout

    def _node_counts(self) -> Sequence[int]:
        wanted = self.wanted
        if "nodes" in self.given:
            counts = parse_node_counts(self.given["nodes"])
        else:
            pairs = (wanted.tasks, wanted.tasks_per_node), (wanted.gpus, wanted.gpus_per_node)
            least = max(1, len(wanted.on), *(-(-n // each) for n, each in pairs if each))
            counts = range(least, max(least, wanted.tasks, wanted.gpus) + 1)
        if counts[0] > MAX_NODES:
            raise BadInput(f"it asks for {counts[0]:,} nodes. Ask for {MAX_NODES:,} at most.")
        return list(islice(counts, MAX_NODES))

    def _layout_on(self, count: int) -> TaskLayout:
        wanted, is_overcommitted = self.wanted, "overcommit" in self.given
        total = self.task_count(count) or count
        tasks = spread(total, count := min(count, total))
        if wanted.gpus_per_node:
            gpus = (wanted.gpus_per_node,) * count
        elif wanted.gpus_per_task:
            gpus = tuple(each * wanted.gpus_per_task for each in tasks)
        elif wanted.tasks_per_gpu:
            gpus = spread(wanted.gpus or -(-total // wanted.tasks_per_gpu), count)
            if total == sum(gpus) * wanted.tasks_per_gpu and all(gpus):
                tasks = tuple(each * wanted.tasks_per_gpu for each in gpus)
        else:
            gpus = spread(wanted.gpus, count)
        each = wanted.cpus_per_task or 1
        slots = tasks if wanted.tasks == 1 else self.task_slots(tasks, gpus)
        pairs = zip(slots, gpus, strict=True)
        cpus = [max(own * each, own_gpus * wanted.cpus_per_gpu) for own, own_gpus in pairs]
        cpus = [max(each if is_overcommitted else own, wanted.cpus_per_node) for own in cpus]
        binding = wanted.gpus_per_task, wanted.tasks_per_gpu
        layout = TaskLayout(tasks, 0, 0, each, *binding, overcommit=is_overcommitted)
        return layout.with_nodes(cpus, gpus)

    def _faults(self, layout: TaskLayout) -> Iterator[str]:
        wanted, nodes = self.wanted, plural(len(layout.tasks), "node")
        tasks, gpus = sum(layout.tasks), sum(layout.gpus_by_node)
        if 0 < wanted.tasks_per_node < layout.tasks[0]:
            yield (
                f"{tasks} tasks do not fit {nodes} with --ntasks-per-node="
                f"{wanted.tasks_per_node}. Change one of them."
            )
        if wanted.gpus not in (0, gpus):
            yield f"--gpus is {wanted.gpus}, and other flags ask for {gpus} on {nodes}. Change one."
        if gpus and not all(layout.gpus_by_node):
            yield f"{plural(gpus, 'GPU')} cannot be spread over {nodes}. Ask for one on each."
        if 0 < gpus * wanted.tasks_per_gpu < tasks:
            yield (
                f"{tasks} tasks do not fit {plural(gpus, 'GPU')} with --ntasks-per-gpu="
                f"{wanted.tasks_per_gpu}. Change one of them."
            )
        if (needed := layout.tasks[0] * wanted.gpus_per_task) > layout.gpus:
            yield (
                f"a node's tasks need {needed} GPUs by --gpus-per-task, and it asks for "
                f"{layout.gpus} on each node. Change one of them."
            )

    def _first_node(self, layout: TaskLayout) -> Node:
        """It needs the most."""
        return self._node(layout.cpus, layout.gpus)

    def _node(self, cpus: int, gpus: int) -> Node:
        each, per_cpu, per_gpu = (parse_memory(self.given.get(f, "0")) for f in _MEMORY_FLAGS)
        return Node("", cpus, gpus, each + per_cpu * cpus + per_gpu * gpus)

    @cached_property
    def _kinds(self) -> Counter[HostKind]:
        return Counter(map(HostKind.of, filter(self.filter.passes, self._partitions.hosts)))

    def _kinds_for(self, node: Node) -> list[HostKind]:
        return [kind for kind in self._kinds if kind.holds(node, self.is_exclusive)]

    def _first_with_room(self, layouts: Iterable[TaskLayout]) -> TaskLayout | None:
        """Failing that, the first that suits any host, since its pool may grow. Else the first."""
        first = suited = None
        for layout in layouts:
            by_pool = Counter[str]()
            for kind in self._kinds_for(self._first_node(layout)):
                by_pool[kind.pool] += self._kinds[kind]
            if max(by_pool.values(), default=0) >= len(layout.tasks):
                return layout
            first, suited = first or layout, suited or (layout if by_pool else None)
        return suited or first

    @property
    def _names_cpus(self) -> bool:
        wanted = self.wanted
        counts = wanted.cpus_per_task, wanted.cpus_per_gpu, wanted.cpus_per_node
        return any(counts) or "mem-per-cpu" in self.given

    def _gets_enough_cpus(self, node: Node) -> bool:
        """Whether its GPUs' share of the CPUs is enough for its tasks, on any host."""
        if not node.gpus or node.cpus == 1:
            return node.gpus > 0
        specs = (kind.spec for kind in self._kinds if kind.spec.gpus >= node.gpus)
        return all(spec.supply(True).cpus * node.gpus // spec.gpus >= node.cpus for spec in specs)

    def _most_memory(self, node: Node) -> MiB:
        """For --mem=0. A job with no GPU can have all of it only on a host that has none."""
        kinds = [kind for kind in self._kinds_for(node) if kind.spec.memory_mib]
        whole = [kind for kind in kinds if node.gpus or not kind.spec.gpus]
        return min((kind.most_with(node.gpus).memory_mib for kind in whole or kinds), default=0)

    def _warn_of_less_memory(self, node: Node, most: MiB) -> None:
        if most and all(most < kind.spec.memory_mib for kind in self._kinds_for(node)):
            warn(
                f"--mem=0 gives {format_size(most)}, which is what hosts set aside for jobs with "
                "no GPU. For all their memory, ask for a GPU or add --exclusive."
            )

    def _check_cpus_without_gpus(self, cpus: int) -> None:
        """In Slurm any job may take all of a node's CPUs, so this refusal explains in full."""
        node, kinds, partitions = Node("", cpus, 0, 0), self._kinds, self._partitions
        most = max((kind.most_with(0).cpus for kind in kinds), default=cpus)
        if cpus <= most:
            return
        pools = [pool.name for pool in partitions.pools]
        others = (HostKind.of(host) for host in partitions.all_hosts if host.pool not in pools)
        remedies = [f"Ask for at most {most} on each node"]
        remedies += [f"use --partition={kind.pool}" for kind in others if kind.holds(node)][:1]
        if any(kind.holds(node._replace(gpus=1)) for kind in kinds):
            remedies.append("ask for a GPU too")
        if any(kind.holds(node, is_exclusive=True) for kind in kinds):
            remedies.append("take whole nodes with --exclusive")
        raise BadInput(
            f"it asks for {cpus} CPUs on a node, and hosts in {' or '.join(pools)} set aside "
            f"at most {most} for jobs with no GPU. {', or '.join(remedies)}."
        )


def is_exclusive(given: Flags) -> bool:
    """With `user` or `mcs`, Slurm too gives a job only what it asks for."""
    return given.get("exclusive", "user").lower() not in ("user", "mcs")
