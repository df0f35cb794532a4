"""A step's ranks, as one host's PMI servers see them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tenure.services.slurm.running.link import Abort, RankState
from tenure.services.slurm.running.uplink import Uplink

SERVER_NAME = "tenure-srun"  # PMIx gives its servers a namespace too.


class World(NamedTuple):
    name: str
    hosts: Sequence[str]
    ranks: Sequence[Sequence[int]]  # of each host
    node: int  # this host's index
    uplink: Uplink
    is_alone: bool = False  # It is one process, and what becomes of it does not concern the step.

    @property
    def size(self) -> int:
        return sum(map(len, self.ranks))

    @property
    def local_ranks(self) -> Sequence[int]:
        return self.ranks[self.node]

    @property
    def names(self) -> list[str]:
        """PMIx needs a name for each node, and two parts of a step may share a host."""
        is_unique = len(set(self.hosts)) == len(self.hosts)
        return [host if is_unique else f"{host}-part{at}" for at, host in enumerate(self.hosts)]

    def nodes_of(self, ranks: Iterable[int]) -> tuple[int, ...]:
        wanted = set(ranks)
        return tuple(node for node, own in enumerate(self.ranks) if wanted.intersection(own))

    def report(self, rank: int, *, finalized: bool) -> None:
        if not self.is_alone:
            self.uplink.send(RankState(rank, finalized))

    def abort(self, reason: str, code: int = 1) -> None:
        if not self.is_alone:
            self.uplink.send(Abort(reason, code))
