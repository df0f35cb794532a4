"""Makes a synthetic research lab: fifteen teams in four programmes, ten researchers each.

Teams work in seasons, so each is idle at times and asks for several times its share at others.
The shape follows Ai2's public description of its clusters; no real job is in it. Times here are
seconds. Published figures depend on the order in which random numbers are drawn.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

import msgspec

from tenure.schemas.config.cluster import Budget, Config
from tenure.schemas.config.host_tables import MAX_HOSTS, default_host
from tenure.schemas.config.writing import config_text
from tenure.schemas.errors import BadInput
from tenure.schemas.formats import Format
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import SECOND
from tenure.services.simulator.out_folder import write_table
from tenure.services.simulator.trace import TraceJob

MINUTE, HOUR, DAY = 60, 3600, 86400
RECIPE = "lab.json"  # beside the trace, so that a simulation can make a longer one
GPUS_PER_HOST = 8
USERS_PER_TEAM = 10
MAX_DAYS = 3650
MIN_LOAD, MAX_LOAD = 0.01, 100
MAX_HOST_DAYS = 1_000_000  # at a load of 1; about 15 million jobs
PROGRAMMES = {
    "language": (50, {"pretrain": 70, "posttrain": 14, "data": 8, "eval": 8}),
    "vision": (24, {"vlm": 45, "video": 25, "earth": 20, "ocr": 10}),
    "robots": (16, {"sim": 45, "policy": 35, "grasp": 20}),
    "science": (10, {"agents": 40, "bio": 20, "math": 20, "search": 20}),
}


class Lab(Frozen, frozen=True):
    """`load` is the budgeted work over the capacity. Unallocated work comes on top."""

    hosts: int = 128
    days: int = 37
    load: float = 0.95
    seed: int = 1

    @property
    def capacity(self) -> int:
        return self.hosts * GPUS_PER_HOST

    @property
    def horizon(self) -> int:
        return self.days * DAY


class JobClass(NamedTuple):
    """A class of job, and the fraction of a team's GPU time that it asks for."""

    load: float
    widths: tuple[int, ...]
    median: float
    sigma: float
    min_runtimes: tuple[int, ...]


class LabJob(NamedTuple):
    submit: int
    budget: str
    user: str
    gpus: int
    duration: int
    min_runtime: int
    patience: str


BUDGETED = (
    JobClass(0.003, (1, 1, 1, 2), 5 * MINUTE, 0.7, (5 * MINUTE, 15 * MINUTE)),
    JobClass(0.247, (1, 1, 1, 2, 4, 8, 8), HOUR, 1.2, (30 * MINUTE, HOUR, 2 * HOUR)),
    JobClass(0.400, (16, 16, 32, 64), 6 * HOUR, 0.9, (2 * HOUR, 4 * HOUR, 8 * HOUR)),
    JobClass(0.350, (128, 128, 256, 512), 14 * HOUR, 0.7, (8 * HOUR,)),
)
UNALLOCATED = JobClass(0.4, (1, 1, 2, 4, 8), 2 * HOUR, 1.0, (0,))
UNALLOCATED_PATIENCE = 8 * HOUR


def check(lab: Lab) -> None:
    for flag, value, least, most in (
        ("--hosts", lab.hosts, 1, MAX_HOSTS),
        ("--days", lab.days, 1, MAX_DAYS),
        ("--load", lab.load, MIN_LOAD, MAX_LOAD),
    ):
        if not least <= value <= most:
            raise BadInput(f"{flag} {value} is out of range. Use {least} to {most:,}.")
    if lab.hosts * lab.days * max(lab.load, 1) > MAX_HOST_DAYS:
        raise BadInput(
            "a lab this large would not fit in memory. "
            f"Keep --hosts times --days times --load under {MAX_HOST_DAYS:,}."
        )


def write_lab(lab: Lab, folder: Path) -> int:
    """Write cluster.toml, trace.csv and the recipe, and give the number of jobs."""
    rows = _rows(lab)
    (folder / "cluster.toml").write_text(_cluster_text(lab), encoding="utf-8")
    (folder / RECIPE).write_bytes(msgspec.json.encode(Format.RECIPE.stamped(lab)) + b"\n")
    named = ((f"j{number}", *row) for number, row in enumerate(rows, 1))
    write_table(folder / "trace.csv", ("job", *LabJob._fields), named)
    return len(rows)


def lab_trace(lab: Lab) -> list[TraceJob]:
    """The jobs as they would be read from the lab's trace.csv."""
    return [
        TraceJob(
            *(f"j{number}", row.submit * SECOND, row.budget, row.user, row.gpus),
            *(row.duration * SECOND, row.min_runtime * SECOND),
            patience=int(row.patience) * SECOND if row.patience else None,
        )
        for number, row in enumerate(_rows(lab), 1)
    ]


def _cluster_text(lab: Lab) -> str:
    budgets = []
    for programme, (percent, teams) in PROGRAMMES.items():
        budgets.append(Budget(programme, percent))
        budgets += (Budget(f"{programme}/{team}", weight) for team, weight in teams.items())
    hosts = [default_host(f"h100-{number}", GPUS_PER_HOST) for number in range(1, lab.hosts + 1)]
    return config_text(Config(tuple(budgets)), hosts)


def _rows(lab: Lab) -> list[LabJob]:
    rng, rows = Random(lab.seed), list[LabJob]()
    for programme, (percent, teams) in PROGRAMMES.items():
        for team, weight in teams.items():
            share = lab.capacity * percent / 100 * weight / 100
            rows += _team_rows(rng, lab, programme, team, share)
    # Seasons make the total vary by seed, so the durations are stretched to meet the load exactly.
    work = sum(row.gpus * row.duration for row in rows if row.min_runtime)
    if not work:
        raise BadInput("a lab this small has no budgeted job. Raise --hosts, --days or --load.")
    stretch = lab.load * lab.capacity * lab.horizon / work
    return sorted(row._replace(duration=round(row.duration * stretch)) for row in rows)


def _team_rows(rng: Random, lab: Lab, programme: str, team: str, share: float) -> Iterator[LabJob]:
    budget, widest = f"{programme}/{team}", min(4 * share, lab.capacity / 2)
    periods = [(UNALLOCATED, share, 0.0, float(lab.horizon))]
    for start, end in _busy_periods(rng, lab.horizon):
        wanted = share * lab.load * 5 / 3 * rng.uniform(0.5, 1.5)
        periods += [(kind, wanted, start, end) for kind in BUDGETED]
    for kind, gpus, start, end in periods:
        for submit, width, duration, min_runtime in _arrivals(rng, kind, gpus, widest, start, end):
            user = f"{team}{rng.randrange(USERS_PER_TEAM)}"
            patience = "" if min_runtime else str(UNALLOCATED_PATIENCE)
            yield LabJob(submit, budget, user, width, duration, min_runtime, patience)


def _busy_periods(rng: Random, horizon: float) -> Iterator[tuple[float, float]]:
    """Busy periods: three days on and two days off, on average."""
    now = -rng.uniform(0, 5 * DAY)
    while now < horizon:
        end = now + rng.expovariate(1 / (3 * DAY))
        yield max(now, 0), min(end, horizon)
        now = end + rng.expovariate(1 / (2 * DAY))


def _arrivals(
    rng: Random, kind: JobClass, gpus: float, widest: float, start: float, end: float
) -> Iterator[tuple[int, int, int, int]]:
    """Jobs of one class from a team that wants `gpus` GPUs on average."""
    widths = [width for width in kind.widths if width <= widest] or [min(16, kind.widths[0])]
    mean_work = sum(widths) / len(widths) * kind.median * math.exp(kind.sigma**2 / 2)
    now = start
    while (now := now + rng.expovariate(kind.load * gpus / mean_work)) < end:
        duration = max(10, round(rng.lognormvariate(math.log(kind.median), kind.sigma)))
        yield round(now), rng.choice(widths), duration, rng.choice(kind.min_runtimes)
