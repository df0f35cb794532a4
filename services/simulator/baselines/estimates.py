"""The guesses at each job's duration that `easy`, `srpt` and `server-filling` are given."""

import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import Literal

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis
from tenure.services.simulator.trace import TraceJob

Match = Literal["median", "mean"]


class EstimateError(Frozen, frozen=True):
    """A lognormal factor, whose median or whose mean is 1. A sigma of 0 makes estimates exact."""

    sigma: float = 0.0
    match: Match = "median"
    seed: int = 1

    def estimates(self, trace: Sequence[TraceJob]) -> Iterator[Millis]:
        chance = Random(f"estimates {self.seed}")
        shift = self.sigma**2 / 2 if self.match == "mean" else 0
        for row in trace:
            yield round(row.duration * math.exp(self.sigma * chance.gauss() - shift))
