"""One policy on one seed of one cell, and the figures that the study takes from it."""

from typing import NamedTuple

import numpy as np

from tenure.projections.flow import FEWEST_JOBS
from tenure.services.simulator.engine import OnProgress
from tenure.services.simulator.scoring.starvation import WARM_UP
from tenure.services.simulator.stability import model, on_hosts
from tenure.services.simulator.stability.cell import Cell, Jobs, draw
from tenure.services.simulator.stability.disciplines import DISCIPLINES

MOST_PRESENT, MOST_PRESENT_WHEN_LONGER = 6_000, 40_000


class Trial(NamedTuple):
    policy: str
    cell: Cell
    seed: int
    horizon: int = 1  # how many times the cell's jobs

    @property
    def jobs(self) -> int:
        return self.horizon * self.cell.jobs


class Figures(NamedTuple):
    """A JCT is the time from arrival to completion, as a mean of the jobs that completed."""

    complete: bool  # whether it did not give up
    jct: float | None
    jct_by_width: dict[int, float]
    balance_by_width: dict[int, float]  # the part that had completed by the last arrival


def run(trial: Trial, on_progress: OnProgress = lambda jobs, time: None) -> Figures:
    jobs, cost = draw(trial.cell, trial.seed, trial.horizon), trial.cell.restart_cost
    most = MOST_PRESENT if trial.horizon == 1 else MOST_PRESENT_WHEN_LONGER
    if trial.policy in DISCIPLINES:
        return measure(jobs, model.play(jobs, DISCIPLINES[trial.policy], cost, most))
    return measure(jobs, on_hosts.play(trial.policy, jobs, cost, most, on_progress))


def measure(jobs: Jobs, all_ends: model.Ends) -> Figures:
    first = int(WARM_UP * len(all_ends))
    arrivals, widths, ends = (np.array(x[first:]) for x in (jobs.arrivals, jobs.widths, all_ends))
    times, done = ends - arrivals, np.isfinite(ends)
    classes = {int(width): widths == width for width in np.unique(widths)}
    return Figures(
        complete=bool(np.isfinite(all_ends).all()),
        jct=float(times[done].mean()) if done.any() else None,
        jct_by_width={
            width: float(times[among & done].mean())
            for width, among in classes.items()
            if done[among].any()
        },
        balance_by_width={
            width: float((ends[among] <= arrivals[-1]).mean())
            for width, among in classes.items()
            if among.sum() >= FEWEST_JOBS
        },
    )
