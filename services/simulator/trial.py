"""One policy and configuration on one workload: simulates it, scores it, and writes its files."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

import msgspec
from msgspec.structs import replace

from tenure.projections.accounting.flow_balance import SECOND_HORIZON, Stability
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis
from tenure.services.simulator import out_folder
from tenure.services.simulator.baselines.admission import as_one_pool, ignored_settings
from tenure.services.simulator.baselines.simulation import (
    BASELINES,
    TOLD_DURATIONS,
    EstimateError,
    simulate_baseline,
)
from tenure.services.simulator.engine.simulation import OnProgress, simulate
from tenure.services.simulator.faults import HostFault, TierFault
from tenure.services.simulator.schedule import Costs, Schedule, write_schedule
from tenure.services.simulator.scoring.starvation import judge_schedule
from tenure.services.simulator.scoring.summary import Summary, summarize
from tenure.services.simulator.trace import KeepsWork, TraceJob
from tenure.services.simulator.workload import Lab, lab_trace

TENURE = "tenure"
POLICIES = (TENURE, *BASELINES)
FILES = ("runs.csv", "promises.csv", "summary.json", "report.html")


class Conditions(Frozen, frozen=True):
    """What the trials of a comparison share. With `lab`, a longer trace can be made."""

    trace: Sequence[TraceJob]
    costs: Costs = Costs()
    faults: Sequence[HostFault] = ()
    error: EstimateError = EstimateError()
    lose_work: float = 0.0
    budgeted_only: bool = False
    seed: int = 1
    lab: Lab | None = None
    tier_faults: Sequence[TierFault] = ()
    suspend: bool = False  # the jobs that would lose their work
    save_every: Millis = 0  # for the jobs that would save on the signal

    def jobs(self) -> list[TraceJob]:
        rows = _without_checkpoints(self.trace, self.lose_work, self.seed)
        return [
            self._as_flags_say(row) for row in rows if row.min_runtime or not self.budgeted_only
        ]

    def _as_flags_say(self, row: TraceJob) -> TraceJob:
        if self.suspend and row.keeps_work is KeepsWork.NEVER:
            return replace(row, keeps_work=KeepsWork.SUSPENDED)
        if self.save_every and row.keeps_work is KeepsWork.SIGNAL:
            return replace(row, keeps_work=KeepsWork.PERIODICALLY, save_every=self.save_every)
        return row


class Trial(Frozen, frozen=True):
    label: str
    policy: str
    cluster: ClusterFile

    def check(self) -> None:
        if self.policy != TENURE and not self.cluster.hosts:
            raise BadInput(
                f"{self.policy} cannot grow a tier, and the cluster has no other hosts. "
                f"Add [[hosts]] for it, or use --policy {TENURE}."
            )


def run_trial(
    trial: Trial, conditions: Conditions, folder: Path, on_progress: OnProgress
) -> Summary:
    """Write all of FILES except the page, which may show several trials."""
    schedule = _simulate(trial, conditions, on_progress)
    is_baseline = trial.policy != TENURE
    cluster = as_one_pool(trial.cluster) if is_baseline else trial.cluster
    summary = summarize(cluster, schedule, trial.policy)
    summary = replace(
        summary,
        label=trial.label,
        ignored=list(ignored_settings(trial.cluster, conditions.jobs())) if is_baseline else [],
        estimates=conditions.error if trial.policy in TOLD_DURATIONS else None,
    )
    if conditions.lab and summary.starvation.verdict is Stability.UNDECIDED:
        longer = _simulate_longer(trial, conditions, conditions.lab, on_progress)
        judgement = judge_schedule(schedule, longer, cluster=cluster)
        summary = replace(summary, starvation=judgement, verdict=judgement.verdict)
    with out_folder.writing_to(folder):
        write_schedule(schedule, folder)
        (folder / "summary.json").write_bytes(as_json(summary))
    return summary


def as_json(figures: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(figures)) + b"\n"


def _without_checkpoints(trace: Sequence[TraceJob], part: float, seed: int) -> list[TraceJob]:
    """Each job loses them with the chance `part`. A larger part includes a smaller one's jobs."""
    chance = Random(f"checkpoints {seed}")
    return [
        replace(row, keeps_work=KeepsWork.NEVER)
        if chance.random() < part and row.keeps_work.has_checkpoints
        else row
        for row in trace
    ]


def _simulate(trial: Trial, conditions: Conditions, on_progress: OnProgress) -> Schedule:
    jobs, costs, faults = conditions.jobs(), conditions.costs, conditions.faults
    if trial.policy == TENURE:
        return simulate(trial.cluster, jobs, costs, on_progress, faults, conditions.tier_faults)
    error = conditions.error
    return simulate_baseline(trial.policy, trial.cluster, jobs, costs, error, on_progress, faults)


def _simulate_longer(
    trial: Trial, first: Conditions, lab: Lab, on_progress: OnProgress
) -> Schedule:
    """Its progress is counted on from the first horizon's."""
    longer = replace(first, trace=lab_trace(replace(lab, days=SECOND_HORIZON * lab.days)))
    done = len(first.jobs())
    return _simulate(trial, longer, lambda ended, time: on_progress(done + ended, time))
