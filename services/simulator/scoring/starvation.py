"""Judges whether a schedule kept up with every class of job, by each class's flow balance.

A simulation drains once its trace ends, and then even a starved job runs. So jobs are counted only
while others still arrive.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean

from tenure.projections.accounting import flow_balance as f
from tenure.projections.accounting.flow_balance import Flow, JobProgress, Stability
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.simulator.schedule import Schedule, ScheduledJob
from tenure.services.simulator.scoring.capacity import GpuSpan, gpu_time_in, pools_of
from tenure.services.simulator.scoring.capped_waits import Wait, examine_capped_waits

WARM_UP = 0.2  # the fraction of jobs at the start that is left out
STRAGGLERS = 0.01  # The same at the end, where a few late jobs would let the queue drain.
MIN_STABLE_BALANCE = 0.95
MOST_QUEUED = 0.02  # of all jobs, in a stable schedule
MOST_STUCK = 0.02


class Judgement(Frozen, frozen=True):
    """`growth` is the ratio of the mean completion time on the second horizon to the first."""

    verdict: Stability
    sentence: str
    classes: list[Flow]
    growth: float | None = None


Conclusion = tuple[Stability, str]


def judge_schedule(
    schedule: Schedule, longer: Schedule | None = None, *, cluster: ClusterFile | None = None
) -> Judgement:
    """`longer` is the same workload over four times the horizon, to settle a doubtful case.

    Pass `cluster` if you can: without its shares, a budget that asks for too much looks starved.
    """
    had_room, passed_over = examine_capped_waits(cluster.config, schedule) if cluster else ((), [])
    jobs = _jobs_to_judge(schedule, had_room)
    start, end = _period(jobs)
    present = [job for job in jobs if _is_present(job, start, end)]
    flows = f.count_flows(Counter(_progress(job, end) for job in present), end - start)
    satisfied = _satisfied_budgets(cluster, schedule, start, end) if cluster else set()
    growth = _growth(schedule, longer) if longer else None
    verdict, sentence = (
        _passed_over(passed_over)
        or _too_few_jobs(flows, end - start)
        or _starved(flows, satisfied)
        or _stuck(jobs)
        or _overloaded(flows, satisfied)
        or _stable(flows)
        or _starved_later(longer, cluster)
        or _undecided(flows, growth)
    )
    if capped := sum(bool(job.capped) for job in schedule.jobs) - len(had_room):
        sentence += f" This leaves out {plural(capped, 'job')} that a cap held back."
    return Judgement(verdict, sentence, flows, growth)


def _passed_over(waits: Sequence[Wait]) -> Conclusion | None:
    """One job is proof enough here, since the schedule shows which jobs took its place."""
    if not waits:
        return None
    wait = max(waits, key=lambda wait: wait.end - wait.start)
    return Stability.STARVED, (
        f"Job {wait.job.row.name} of budget {wait.job.row.budget} waited for "
        f"{format_duration(wait.end - wait.start)}, while later jobs took the room that it needed "
        "under a cap."
    )


def _too_few_jobs(flows: Sequence[Flow], period: Millis) -> Conclusion | None:
    if all(flow.jobs < f.FEWEST_JOBS for flow in flows):
        sentence = f"No class has the {f.FEWEST_JOBS} jobs that a verdict needs."
        return Stability.UNMEASURABLE, sentence
    if not period:
        return Stability.UNMEASURABLE, "The jobs arrive all at once, so there is no flow to judge."
    return None


def _starved(flows: Sequence[Flow], satisfied: Collection[str]) -> Conclusion | None:
    if not (gaps := f.find_starved(flows, satisfied)):
        return None
    others = ", ".join(gap.worst.label for gap in gaps[1:])
    return Stability.STARVED, f"{gaps[0]}." + (f" Also starved: {others}." if others else "")


def _stuck(jobs: list[ScheduledJob]) -> Conclusion | None:
    if (stuck := sum(job.ended is None for job in jobs)) <= MOST_STUCK * len(jobs):
        return None
    return Stability.UNMEASURABLE, f"{stuck:,} of {plural(len(jobs), 'job')} never ended."


def _overloaded(flows: Sequence[Flow], satisfied: Collection[str]) -> Conclusion | None:
    worst = _worst(flows)
    if not f.is_starved((worst.kept_up, 1)):
        return None
    greedy = worst.by == "budget" and worst.name in satisfied
    cause = "A budget received its share and asks for more" if greedy else "All fall behind"
    return Stability.OVERLOADED, f"{cause}: {_describe_lowest(worst)}."


def _stable(flows: Sequence[Flow]) -> Conclusion | None:
    worst = _worst(flows)
    is_behind = worst.kept_up < MIN_STABLE_BALANCE or _fraction_queued(flows) > MOST_QUEUED
    if is_behind or _unserved(flows):
        return None
    return Stability.STABLE, f"Every class kept up: {_describe_lowest(worst)}."


def _starved_later(longer: Schedule | None, cluster: ClusterFile | None) -> Conclusion | None:
    """Growth alone would miss this, since a starved class hardly moves the mean."""
    later = judge_schedule(longer, cluster=cluster) if longer else None
    if later is None or later.verdict is not Stability.STARVED:
        return None
    return Stability.STARVED, f"Over the longer horizon, {later.sentence}"


def _undecided(flows: Sequence[Flow], growth: float | None) -> Conclusion:
    if flow := _unserved(flows):
        return Stability.UNDECIDED, (
            f"Only {flow.served:,} of {plural(flow.jobs + flow.withdrawn, 'job')} of {flow.label} "
            "ran, but they were too few, or withdrawn too soon, to prove starvation."
        )
    worst, queued = _worst(flows), _fraction_queued(flows)
    facts = f"{_describe_lowest(worst)}, and {queued:.1%} of jobs were still queued"
    if growth is not None:
        sentence = f"Over the longer horizon, jobs took {growth:.2f} times as long; {facts}."
        return f.stability_from_growth(growth), sentence
    doubt = "No class is starved"
    if worst.kept_up < MIN_STABLE_BALANCE:
        doubt = f"{worst.shortfall}. That is too few to prove starvation"
    return Stability.UNDECIDED, f"{doubt}, but {facts}. A longer trace would tell."


def _unserved(flows: Sequence[Flow]) -> Flow | None:
    """A class that the balances hide: it has few or impatient jobs, and most never ran."""
    for flow in flows:
        lost = flow.overdue + flow.abandoned + flow.withdrawn
        if lost > 1 and lost > f.STARVING_BELOW * (flow.jobs + flow.withdrawn):
            return flow
    return None


def _fraction_queued(flows: Sequence[Flow]) -> float:
    return sum(flow.queued + flow.overdue for flow in flows) / sum(flow.jobs for flow in flows)


def _worst(flows: Sequence[Flow]) -> Flow:
    """Of the classes that have enough jobs to be judged."""
    return min((flow for flow in flows if flow.jobs >= f.FEWEST_JOBS), key=lambda x: x.kept_up)


def _describe_lowest(worst: Flow) -> str:
    whose = f", of {worst.label}," if worst.kept_up < 1 else ""
    return f"the lowest flow balance{whose} is {worst.balance:.2f}"


def _jobs_to_judge(schedule: Schedule, had_room: Collection[int] = ()) -> list[ScheduledJob]:
    """Budgeted jobs with GPUs, or else unallocated ones if the trace has no others.

    An unallocated job waits by its owner's choice, and one that a cap held back by the site's,
    unless the cap had room for it.
    """
    on_gpus = [(order, job) for order, job in enumerate(schedule.jobs) if job.gpus]
    budgeted = [(order, job) for order, job in on_gpus if job.row.min_runtime]
    return [job for order, job in budgeted or on_gpus if not job.capped or order in had_room]


def _period(jobs: list[ScheduledJob]) -> tuple[Millis, Millis]:
    if not jobs:
        return 0, 0
    first, last = jobs[int(WARM_UP * len(jobs))], jobs[-1 - int(STRAGGLERS * len(jobs))]
    return first.row.submit, last.row.submit


def _is_present(job: ScheduledJob, start: Millis, end: Millis) -> bool:
    return job.row.submit <= end and (job.ended is None or job.ended >= start)


def _progress(job: ScheduledJob, end: Millis) -> JobProgress:
    has_ended = job.ended is not None and job.ended <= end
    until = min(end, end if job.ended is None else job.ended)
    ran = sum(max(0, min(run.works_until, end) - run.works_from) for run in job.runs)
    working = any(run.works_from <= end < run.works_until for run in job.runs)
    waited = until - job.row.submit - ran
    is_waiting, was_withdrawn = not (has_ended or working), has_ended and not job.runs
    return JobProgress(job.gpus, job.row.budget, waited, ran, is_waiting, was_withdrawn)


def _satisfied_budgets(
    cluster: ClusterFile, schedule: Schedule, start: Millis, end: Millis
) -> set[str]:
    """The budgets that received nearly all of their share."""
    held, due = defaultdict[str, float](float), defaultdict[str, float](float)
    any_budgeted = any(job.gpus and job.row.min_runtime for job in schedule.jobs)
    for pool in pools_of(cluster, schedule):
        for job in (job for job in pool.segments if job.row.min_runtime or not any_budgeted):
            spans = (GpuSpan(run.start, run.end, job.gpus) for run in job.runs)
            held[job.row.budget] += gpu_time_in(spans, start, end)
        offered = gpu_time_in(pool.capacity, start, end)
        for name, share in pool.shares.items():
            due[name] += share * offered
    return {name for name in due if held[name] >= f.SHARE_RECEIVED * due[name]}


def _growth(schedule: Schedule, longer: Schedule) -> float | None:
    before, after = _completion_time(schedule), _completion_time(longer)
    return round(after / before, 2) if before and after else None


def _completion_time(schedule: Schedule) -> float:
    jobs = _jobs_to_judge(schedule)
    measured = jobs[int(WARM_UP * len(jobs)) :]
    times = [job.ended - job.row.submit for job in measured if job.ended is not None and job.runs]
    return fmean(times or [0])
