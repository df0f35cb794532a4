"""Runs trials on several cores, and shows how far they are."""

import sys
from collections.abc import Sequence
from functools import partial

from tenure.schemas.units import HOUR
from tenure.services.simulator.parallel import Simulation, run_all
from tenure.services.simulator.progress import Progress
from tenure.services.simulator.stability.trial import Figures, Trial, run


def run_trials(trials: Sequence[Trial], processes: int | None) -> list[Figures]:
    progress, over = Progress(sum(trial.jobs for trial in trials), sys.stderr), dict[int, int]()
    gaps = [trial.cell.mean_gap() for trial in trials]

    def tell(number: int, jobs: int | None) -> None:
        over[number] = trials[number].jobs if jobs is None else jobs
        hours = sum(count * gaps[each] for each, count in over.items())
        progress.update(sum(over.values()), round(hours * HOUR))

    simulations = [Simulation(trial.policy, partial(run, trial)) for trial in trials]
    with progress:
        return run_all(simulations, processes, tell)
