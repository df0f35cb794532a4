"""The starvation verdict on schedules whose answer is known."""

import math

import pytest
from msgspec.structs import replace

from tenure.schemas.config.cluster import Budget, Caps, Config
from tenure.schemas.units import DAY, HOUR, MINUTE
from tenure.services.simulator.baselines.simulation import EstimateError, simulate_baseline
from tenure.services.simulator.schedule import Costs, Schedule, ScheduledJob, ScheduledRun
from tenure.services.simulator.scoring.starvation import judge_schedule
from tenure.services.simulator.stability.cell import Cell, draw
from tenure.services.simulator.stability.cell_runs import CLUSTER, as_trace
from tenure.services.simulator.trace import TraceJob

WEEK, MONTH = 7 * DAY, 30 * DAY
TWO, HOURS = Caps(max_gpus=2), Caps(max_gpu_hours=300)


def job(submit, gpus=1, wait=0, work=HOUR, budget="a", min_runtime=HOUR, gives_up=False):
    row = TraceJob("job", submit, budget, "user", gpus, work, min_runtime)
    start = submit + wait
    if gives_up or wait == math.inf:
        return ScheduledJob(row, 0, gpus, work, ended=start if gives_up else None)
    return ScheduledJob(
        row, 0, gpus, 0, [ScheduledRun((), start, start, start + work)], [], start + work
    )


def daily(**terms):
    return [job(day * DAY, **terms) for day in range(30)]


def schedule(*jobs):
    return Schedule(sorted(jobs, key=lambda each: each.row.submit), [], Costs())


def beside_small_jobs(jobs, **options):
    """One starts every hour of a month, with no wait."""
    return judge_schedule(schedule(*map(job, range(0, MONTH, HOUR)), *jobs), **options)


@pytest.mark.parametrize(
    ("verdict", "jobs"),
    [
        pytest.param("stable", daily(gpus=64, wait=DAY), id="a wait that does not grow"),
        pytest.param("stable", daily(gpus=64, work=2 * MONTH), id="jobs that outlast the trace"),
        pytest.param("stable", daily(gpus=64, wait=MONTH, min_runtime=0), id="unallocated jobs"),
        pytest.param("starved", daily(gpus=64, wait=MONTH), id="run only in the drain"),
        pytest.param("starved", daily(gpus=64, wait=MONTH, work=MONTH), id="long ones too"),
        pytest.param("starved", daily(gpus=64, wait=math.inf), id="never run"),
        pytest.param("starved", daily(budget="b", wait=MONTH), id="a budget"),
        pytest.param("starved", daily(gpus=64, wait=8 * HOUR, gives_up=True), id="all give up"),
        pytest.param("starved", [*daily(gpus=64, wait=MONTH), job(9 * MONTH)], id="a straggler"),
        pytest.param("undecided", daily(gpus=64, wait=MONTH)[:5], id="too few to prove"),
        pytest.param("undecided", daily(gpus=64, wait=MINUTE, gives_up=True), id="too impatient"),
        pytest.param("undecided", [job(29 * DAY, 8, DAY) for _ in range(50)], id="a late sweep"),
        pytest.param(
            "stable",
            daily(gpus=64) + daily(gpus=64, wait=MINUTE, gives_up=True),
            id="people change their minds",
        ),
    ],
)
def test_a_class_beside_one_that_keeps_up(verdict, jobs):
    assert beside_small_jobs(jobs).verdict == verdict


def test_the_sentence_and_the_figures_name_the_class():
    judgement = beside_small_jobs(daily(gpus=64, wait=MONTH))
    assert judgement.sentence.startswith("28 of 30 jobs of width 33-64 were left waiting")
    narrow, wide, budget = judgement.classes
    assert (narrow.name, narrow.balance, budget.name) == ("1", 1, "a")
    assert (wide.served, wide.queued, wide.overdue) == (0, 2, 28)


def test_a_class_that_is_nearly_starved_is_named_and_a_longer_horizon_settles_it():
    jobs = [*daily(gpus=64, wait=MONTH), *daily(gpus=64), *daily(gpus=64), *daily(gpus=64)]
    judgement = beside_small_jobs(jobs)
    assert judgement.verdict == "undecided"
    assert "jobs of width 33-64 were left waiting, for up to 29d" in judgement.sentence
    longer = schedule(*map(job, range(0, MONTH, HOUR)), *daily(gpus=64, wait=MONTH))
    assert beside_small_jobs(jobs, longer=longer).verdict == "starved"


def test_a_long_job_that_waits_for_its_next_turn_is_served():
    jobs = daily(gpus=64, work=2 * MONTH)
    for each in jobs:
        each.runs[0].notice = each.runs[0].end = max(each.row.submit + HOUR, 29 * DAY)
    assert beside_small_jobs(jobs).verdict == "stable"


@pytest.mark.parametrize(("held", "verdict"), [(32, "overloaded"), (8, "starved")])
def test_a_budget_that_had_its_share_is_not_starved(held, verdict):
    cluster = replace(CLUSTER, config=Config((Budget("a", 1), Budget("b", 1))))
    jobs = [job(0, held, work=MONTH, budget="b"), *daily(budget="b", wait=MONTH)]
    assert beside_small_jobs(jobs, cluster=cluster).verdict == verdict


@pytest.mark.parametrize("jobs", [[], daily()[:7], [job(0)] * 100, daily(gpus=0)])
def test_too_little_to_measure(jobs):
    assert judge_schedule(schedule(*jobs)).verdict == "unmeasurable"


def played(policy, horizon=1, **cell):
    trace = as_trace(draw(Cell(**cell), seed=201, horizon=horizon))
    return simulate_baseline(policy, CLUSTER, trace, Costs(), EstimateError())


@pytest.mark.parametrize(
    ("load", "alone", "with_longer"),
    [(0.7, "stable", "stable"), (1.1, "undecided", "overloaded"), (2, "overloaded", "overloaded")],
)
def test_a_single_server_is_stable_only_under_a_load_of_one(load, alone, with_longer):
    short, longer = (played("fifo", n, widths=((64, 1),), load=load, jobs=2000) for n in (1, 4))
    assert judge_schedule(short).verdict == alone
    assert judge_schedule(short, longer).verdict == with_longer


@pytest.mark.parametrize(("policy", "verdict"), [("srpt", "starved"), ("easy", "stable")])
def test_the_studys_calibration(policy, verdict):
    assert judge_schedule(played(policy, theta=0.4, load=0.7, jobs=8000)).verdict == verdict


def capped(each, user="user", priority=0):
    options = replace(each.row.options, priority=priority)
    return replace(each, capped="a cap", row=replace(each.row, user=user, options=options))


def stream(budget="lab/a", **terms):
    """For a week, one or two jobs of 1 GPU run at every moment."""
    jobs = (job(at, work=90 * MINUTE, budget=budget) for at in range(0, WEEK, HOUR))
    return [replace(capped(each, **terms), capped="") for each in jobs]


def wide(wait=WEEK, **terms):
    return capped(job(2 * HOUR + 1, gpus=2, wait=wait, budget="lab/a"), **terms)


def backlog(budget, **terms):
    """For a week its jobs run one at a time, in order. They arrive three times as fast."""
    jobs = (job(n * HOUR, wait=2 * n * HOUR, work=3 * HOUR, budget=budget) for n in range(56))
    return [capped(each, **terms) for each in jobs]


def under_caps(caps, jobs):
    names = ("lab", "lab/a", "lab/b", "other")
    config = Config(tuple(Budget(name, 1, caps=caps.get(name)) for name in names))
    others = (job(at, budget="other") for at in range(0, WEEK, HOUR))
    return judge_schedule(schedule(*jobs, *others), cluster=replace(CLUSTER, config=config))


@pytest.mark.parametrize(
    ("caps", "jobs"),
    [
        pytest.param({"lab/a": TWO}, [*stream(), wide()], id="by its owner's jobs"),
        pytest.param({"lab/a": TWO}, [*stream(), wide(user="x")], id="by another user's"),
        pytest.param({"lab/a": TWO}, [*stream(priority=1), wide(user="x")], id="of any priority"),
        pytest.param({"lab": TWO}, [*stream("lab/b"), wide()], id="by a sibling's"),
        pytest.param({"lab": TWO, "lab/a": TWO}, [*stream("lab/b"), wide()], id="under two caps"),
        pytest.param({"lab/a": TWO}, [*stream(), wide(math.inf)], id="for ever"),
        pytest.param({"lab": HOURS}, [*stream(), wide()], id="under a cap on GPU-hours"),
    ],
)
def test_a_job_that_is_passed_for_days_under_a_cap_is_starved(caps, jobs):
    judgement = under_caps(caps, jobs)
    assert judgement.verdict == "starved"
    assert "of budget lab/a waited for " in judgement.sentence
    assert "leaves out" not in judgement.sentence


@pytest.mark.parametrize(
    ("caps", "jobs"),
    [
        pytest.param(
            {"lab": TWO},
            [
                job(0, gpus=2, work=2 * DAY, budget="lab/a"),
                capped(job(HOUR, gpus=2, wait=5 * DAY, budget="lab/a")),
                *stream("lab/b")[48:120],
            ],
            id="a sibling catches up",
        ),
        pytest.param({"lab/a": TWO}, [*stream(), wide(DAY)], id="passed for only a day"),
        pytest.param({"lab/a": TWO}, [*stream(priority=1), wide()], id="by its owner's choice"),
        pytest.param({"lab/a": Caps(max_gpus=1)}, backlog("lab/a"), id="too much demand"),
        pytest.param(
            {"lab/a": Caps(max_gpus=3)},
            [job(0, gpus=2, work=WEEK, budget="lab/a"), *stream()[::2], wide()],
            id="no room beside a job ahead",
        ),
        pytest.param(
            {"lab": Caps(max_gpus=3)},
            [*backlog("lab/a"), *stream("lab/b")],
            id="budgets take turns",
        ),
        pytest.param(
            {"lab": Caps(max_gpus=3)}, [*backlog("lab/a", user="x"), *stream()], id="users do"
        ),
        pytest.param(
            {"lab": TWO, "lab/a": HOURS}, [*stream("lab/b"), wide()], id="its own hours are used"
        ),
    ],
)
def test_a_wait_that_a_cap_explains_is_left_out(caps, jobs):
    judgement = under_caps(caps, jobs)
    assert judgement.verdict == "stable" and "that a cap held back" in judgement.sentence


def test_jobs_that_wait_while_their_cap_has_room_count_in_their_class():
    jobs = [capped(job(n * HOUR, gpus=2, wait=WEEK, budget="lab/a")) for n in range(20)]
    judgement = under_caps({"lab/a": Caps(max_gpus=64)}, jobs)
    assert judgement.verdict == "starved"
    assert judgement.sentence.startswith("20 of 20 jobs of width 2 were left waiting")
