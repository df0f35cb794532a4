"""One cell of the study, and the jobs that it draws. The unit of time is the mean duration.

The published figures depend on the order in which random numbers are drawn.
"""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.services.simulator.baselines.simulation import Match
from tenure.services.simulator.trace import read_trace

HOSTS, GPUS_PER_HOST = 8, 8
GPUS = HOSTS * GPUS_PER_HOST
STUDY_WIDTHS = (1, 2, 4, 8, 16, 32, 64)
STUDY_THETAS = (0.4, 0.6, 0.8, 1.0, 1.25, 1.6, 2.0)
STUDY_LOADS = (0.7, 0.85, 0.95)
DEFAULT_SHAPE = 1.5
RANGES = {
    "theta": (0.001, 1000),
    "load": (0.001, 10),
    "sigma": (0, 10),
    "restart_cost": (0, 100),
    "jobs": (100, 1_000_000),
    "seeds": (1, 1000),
    "first_seed": (0, 10**9),
}
SHAPES = {"lognormal": (0.01, 4), "pareto": (1.01, 100)}

Durations = Literal["exponential", "lognormal", "pareto"]
Mix = tuple[tuple[int, int], ...]  # each width, and how many jobs have it


class Cell(Frozen, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A workload. Each width is `theta` times as likely as its half, unless `widths` is given."""

    theta: float = 0.4
    load: float = 0.85
    widths: Mix = ()
    durations: Durations = "exponential"
    shape: float = DEFAULT_SHAPE  # a lognormal's sigma, or a Pareto's alpha
    sigma: float = 0  # of the estimates' lognormal error
    match: Match = "median"  # which of the error's averages is 1
    restart_cost: float = 0
    jobs: int = 30_000
    seeds: int = 5
    first_seed: int = 201

    def __post_init__(self) -> None:
        if fault := next(_faults(self), None):
            raise BadInput(fault)

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)

    def mix(self) -> dict[int, float]:
        """The chance of each width."""
        weights = self.widths or [(width, self.theta**i) for i, width in enumerate(STUDY_WIDTHS)]
        total = sum(weight for _, weight in weights)
        return {width: weight / total for width, weight in weights}

    def mean_width(self) -> float:
        return sum(width * chance for width, chance in self.mix().items())

    def mean_gap(self) -> float:
        return self.mean_width() / (self.load * GPUS)


class CellJobs(NamedTuple):
    """Each list is in order of arrival."""

    arrivals: list[float]
    widths: list[int]
    durations: list[float]
    estimates: list[float]


def draw(cell: Cell, seed: int, horizon: int = 1) -> CellJobs:
    rng, mix, count = np.random.default_rng(seed), cell.mix(), horizon * cell.jobs
    gaps = rng.exponential(cell.mean_gap(), count)
    widths = rng.choice(list(mix), count, p=list(mix.values()))
    durations = _durations(cell, rng, count)
    bias = cell.sigma**2 / 2 if cell.match == "mean" else 0
    estimates = durations * np.exp(cell.sigma * rng.standard_normal(count) - bias)
    return CellJobs(gaps.cumsum().tolist(), widths.tolist(), durations.tolist(), estimates.tolist())


def read_mix(trace: Path) -> Mix:
    """A trace's widths, rounded to what the cell's hosts can run. Jobs with no GPU are left out."""
    counts = Counter(_runnable(job.gpus) for job in read_trace(trace) if job.gpus)
    if not counts:
        raise BadInput(f"no job in {trace} asks for a GPU. Name a trace that has some.")
    return tuple(sorted(counts.items()))


def _runnable(gpus: float) -> int:
    step = 1 if gpus <= GPUS_PER_HOST else GPUS_PER_HOST
    return min(math.ceil(gpus / step) * step, GPUS)


def _durations(cell: Cell, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    """Each distribution has the mean 1."""
    if cell.durations == "lognormal":
        return rng.lognormal(-(cell.shape**2) / 2, cell.shape, count)
    if cell.durations == "pareto":
        return (1 + rng.pareto(cell.shape, count)) * (cell.shape - 1) / cell.shape
    return rng.exponential(1, count)


def _faults(cell: Cell) -> Iterator[str]:
    ranges = RANGES | ({"shape": SHAPES[cell.durations]} if cell.durations in SHAPES else {})
    for name, (least, most) in ranges.items():
        if not least <= (value := getattr(cell, name)) <= most:
            yield f"{name.replace('_', ' ')} is {value}. Use a number from {least:,} to {most:,}."
    for width, count in cell.widths:
        if not 0 < width <= GPUS or width != _runnable(width) or not 0 < count < 2**53:
            yield (
                f"widths has [{width}, {count}]. Give a width from 1 to {GPUS_PER_HOST}, or a "
                f"multiple of that up to {GPUS}, and then a count above 0."
            )
    if len(dict(cell.widths)) < len(cell.widths):
        yield "widths has a width twice. Add up its counts."
