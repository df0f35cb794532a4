"""The engine's rules, on one host of 8 GPUs. Times here are in seconds."""

import pytest

from tenure.schemas.config.cluster import Budget, Config
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.hosts import HostSpec
from tenure.services.simulator.engine.simulation import StopSimulation, simulate
from tenure.services.simulator.schedule import Costs
from tenure.services.simulator.scoring.summary import summarize
from tenure.services.simulator.trace import TraceJob

HOUR = 3600
CLUSTER = ClusterFile(Config((Budget("a", 1), Budget("b", 1))), (HostSpec("h-1", 8, 64),))


def job(name, submit, duration, min_runtime=HOUR, *, budget="a", gpus=8, patience=None):
    submit, duration, min_runtime = (round(1000 * t) for t in (submit, duration, min_runtime))
    patience = None if patience is None else 1000 * patience
    return TraceJob(name, submit, budget, f"{budget}0", gpus, duration, min_runtime, patience)


def play(*trace, stop_delay=30, restart_cost=120):
    return simulate(CLUSTER, trace, Costs(1000 * stop_delay, 1000 * restart_cost))


def runs(schedule):
    """Each job's runs, as start, notice and end."""
    return {
        job.row.name: [
            (run.start / 1000, run.notice and run.notice / 1000, run.end / 1000) for run in job.runs
        ]
        for job in schedule.jobs
    }


def test_a_preempted_run_keeps_its_work_and_pays_for_the_restart():
    schedule = play(job("free", 0, 1000, 0), job("paid", 400, 50))
    assert runs(schedule) == {
        "free": [(0, 400, 430), (480, None, 480 + 120 + 600)],
        "paid": [(430, None, 480)],
    }
    assert [run.outcome for run in schedule.jobs[0].runs] == ["preempted", "finished"]


def test_with_no_stop_delay_the_gpus_change_hands_in_one_instant():
    schedule = play(job("free", 0, 1000, 0), job("paid", 400, 50), stop_delay=0, restart_cost=0)
    assert runs(schedule) == {
        "free": [(0, 400, 400), (450, None, 1050)],
        "paid": [(400, None, 450)],
    }


@pytest.mark.parametrize("left", [1, 30])
def test_no_work_is_done_after_the_notice(left):
    schedule = play(job("free", 0, 400 + left, 0), job("paid", 400, 50))
    assert runs(schedule)["free"] == [(0, 400, 430), (480, None, 600 + left)]


def test_a_run_that_is_done_at_the_instant_of_a_notice_finishes():
    schedule = play(job("free", 0, 400, 0), job("paid", 400, 50))
    assert runs(schedule) == {"free": [(0, None, 400)], "paid": [(400, None, 450)]}


def test_a_run_that_is_preempted_while_it_restarts_has_done_nothing():
    schedule = play(job("free", 0, 1000, 0), job("first", 400, 50), job("second", 500, 50))
    assert runs(schedule)["free"] == [(0, 400, 430), (480, 500, 530), (580, None, 1300)]


def test_a_job_with_no_work_starts_and_ends():
    schedule = play(job("empty", 0, 0), job("next", 0, 5))
    assert runs(schedule) == {"empty": [(0, None, 0)], "next": [(0, None, 5)]}


@pytest.mark.parametrize(("patience", "expected"), [(89, []), (90, [(100, None, 600)])])
def test_a_job_may_start_until_the_last_instant_of_its_patience(patience, expected):
    schedule = play(job("first", 0, 100), job("hasty", 10, 500, patience=patience))
    assert runs(schedule)["hasty"] == expected
    assert not schedule.stuck


def test_a_job_that_has_started_once_is_never_withdrawn():
    schedule = play(job("free", 0, 1000, 0, patience=450), job("paid", 400, 500))
    assert schedule.jobs[0].runs[-1].outcome == "finished"


def test_a_withdrawal_ends_a_promise():
    schedule = play(job("free", 0, 1000, 0), job("hasty", 400, 50, patience=10))
    assert [promise.withdrawn for promise in schedule.jobs[1].promises] == [True]


def test_jobs_that_can_never_run_are_refused_and_the_rest_go_on():
    schedule = play(
        job("wide", 0, 5, gpus=16),
        job("odd", 0, 5, gpus=1.5),
        job("stray", 0, 5, budget="c"),
        job("greedy", 0, 5, 9 * HOUR),
        job("fine", 0, 5),
    )
    reasons = {each.job: each.reason for each in schedule.refused}
    assert reasons.keys() == {"wide", "odd", "stray", "greedy"}
    assert "8h" in reasons["greedy"]
    assert runs(schedule) == {"fine": [(0, None, 5)]}


def test_fractions_share_a_gpu():
    schedule = play(*(job(f"j{n}", 0, 5, gpus=0.25) for n in range(33)))
    assert sorted(each.runs[0].start for each in schedule.jobs) == [0] * 32 + [5000]


@pytest.mark.parametrize("shift", [-1e6, 0.001, 1_700_000_000.25])
def test_moving_a_trace_in_time_moves_its_schedule(shift):
    def starts(shift):
        jobs = (job(f"j{n}", shift + n, 30 * HOUR, budget="ab"[n % 2]) for n in range(4))
        moved = round(1000 * shift)
        return [run.start - moved for each in play(*jobs).jobs for run in each.runs]

    assert len(starts(0)) > 4
    assert starts(shift) == starts(0)


def test_an_instant_may_hold_more_events_than_a_step():
    jobs = [job(f"j{n}", 0, 1, gpus=1, patience=2) for n in range(2500)]
    schedule = play(*jobs)
    assert not schedule.stuck
    assert sum(len(each.runs) for each in schedule.jobs) == 3 * 8


def test_jobs_that_only_ever_restart_end_the_simulation():
    jobs = (job(name, 0, 1000 * HOUR, budget=name) for name in "ab")
    schedule = play(*jobs, restart_cost=500 * HOUR)
    assert [each.row.name for each in schedule.stuck] == ["a", "b"]


def test_a_long_wait_behind_a_working_run_is_no_stall():
    schedule = play(job("long", 0, 3000 * HOUR), job("free", 1, 5, 0))
    assert runs(schedule)["free"] == [(3000 * HOUR, None, 3000 * HOUR + 5)]


@pytest.mark.parametrize("reports", [1, 2, 3])
def test_a_simulation_that_stops_early_breaks_no_promise(reports):
    """The jobs take turns, so at any moment some promise is open, or kept by a running run."""
    hosts = tuple(HostSpec(f"h-{n}", 8, 64) for n in (1, 2))
    cluster = ClusterFile(Config(tuple(Budget(name, 1) for name in "abc")), hosts)
    jobs = [
        job(name, n, 9000 * HOUR, 8 * HOUR, budget=name, gpus=8 if n else 16)
        for n, name in enumerate("abc")
    ]
    left = iter(range(reports - 1, -1, -1))

    def stop(ended, time):
        if not next(left):
            raise StopSimulation

    summary = summarize(cluster, simulate(cluster, jobs, Costs(30_000), stop), "tenure")
    assert len(summary.stuck) == 3 and summary.promises and not summary.promises_broken
