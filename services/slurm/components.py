"""What a job holds, in Slurm's terms: its components, and the nodes of each.

Only a heterogeneous job has more than one component.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from tenure.services.slurm.plan import SlurmNotes, TaskLayout


class Component(NamedTuple):
    """`layout` has the CPUs and GPUs that it holds on `hosts`, and not what it asked for."""

    layout: TaskLayout
    hosts: tuple[str, ...]


def held_components(notes: SlurmNotes, hosts: Sequence[str]) -> list[Component]:
    rest = iter(hosts)
    return [Component(each, tuple(islice(rest, len(each.tasks)))) for each in notes.layouts]
