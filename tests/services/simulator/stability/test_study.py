"""The lean model against the published figures and against queueing theory."""

from statistics import fmean, median

import pytest

from tenure.services.simulator.stability import cell_runs, model
from tenure.services.simulator.stability.cell import Cell, CellJobs, draw
from tenure.services.simulator.stability.model import MODEL_POLICIES
from tenure.services.simulator.stability.study import Case, conclude, survey

ONE_SERVER = ((64, 1),)


def result_of(policy, **cell):
    (result,) = survey(
        [Case(policy, Cell(**cell))], lambda runs: list(map(cell_runs.run_cell, runs))
    )
    return result


@pytest.mark.parametrize(
    ("policy", "theta", "load", "verdict", "mean", "worst"),
    [
        ("srpt", 0.4, 0.85, "starved", 2.06, 366.1),
        ("easy", 2.0, 0.7, "stable", 4.31, 5.3),
        ("server-filling", 2.0, 0.7, "stable", 2.86, 7.9),
        ("fifo", 0.4, 0.85, "stable", 80.54, 83.6),
        ("fifo", 0.6, 0.7, "overloaded", 335.08, 338.9),
        ("fifo", 0.6, 0.95, "unmeasurable", 413.04, 420.7),
    ],
)
def test_the_published_figures_come_back(policy, theta, load, verdict, mean, worst):
    result = result_of(policy, theta=theta, load=load)
    figures = round(result.mean_jct, 2), round(result.worst_class_jct, 1)
    assert (result.verdict, *figures) == (verdict, mean, worst)


def test_easy_counts_every_overdue_run_as_ending_now():
    case = Case("easy", Cell(sigma=2, match="mean"))
    result = conclude(case, list(map(cell_runs.run_cell, case.runs())), [])
    assert round(result.mean_jct, 3) == 3.880


@pytest.mark.parametrize(
    ("durations", "shape", "second_moment"),
    [("exponential", 1, 2), ("lognormal", 1, 2.718), ("pareto", 3, 4 / 3)],
)
def test_one_server_waits_as_pollaczek_and_khinchine_say(durations, shape, second_moment):
    result = result_of("fifo", widths=ONE_SERVER, load=0.5, durations=durations, shape=shape)
    assert result.mean_jct == pytest.approx(1 + second_moment / 2, rel=0.04)


@pytest.mark.parametrize(("match", "centre"), [("median", median), ("mean", fmean)])
def test_estimates_are_right_in_the_chosen_sense(match, centre):
    jobs = draw(Cell(sigma=1, match=match), seed=1)
    errors = [guess / truth for guess, truth in zip(jobs.estimates, jobs.durations, strict=True)]
    assert centre(errors) == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("policy", ["srpt", "server-filling"])
def test_each_later_run_pays_the_restart_in_full(policy):
    """The long job is preempted at 1, and again at 2.25, halfway through its restart."""
    jobs = CellJobs([0, 1, 2.25, 20], [64] * 4, [5, 1, 1, 1], [5, 1, 1, 1])
    assert model.simulate_model(jobs, MODEL_POLICIES[policy], 0.5, 10) == [7.75, 2, 3.25, 21]


def test_the_core_serves_wide_jobs_sooner_than_easy_does():
    cell = Cell(theta=0.6, jobs=2000)
    ours, easy = (
        cell_runs.run_cell(cell_runs.CellRun(policy, cell, 201)) for policy in ("tenure", "easy")
    )
    assert ours.complete and ours.jct < easy.jct
    assert max(ours.jct_by_width.values()) < max(easy.jct_by_width.values())


def test_the_core_gives_up_on_a_queue_that_runs_away(monkeypatch):
    monkeypatch.setattr(cell_runs, "MOST_PRESENT", 50)
    result = result_of("tenure", load=5, jobs=500, seeds=1)
    assert (result.verdict, result.mean_jct) == ("unmeasurable", None)


@pytest.mark.parametrize(("policy", "jobs"), [("tenure", 600), ("quota", 6000)])
def test_a_run_on_hosts_that_gives_up_keeps_the_jobs_that_completed(monkeypatch, policy, jobs):
    monkeypatch.setattr(cell_runs, "MOST_PRESENT", jobs // 3)
    result = result_of(policy, theta=2, load=2, jobs=jobs, seeds=1)
    assert result.verdict == "unmeasurable" and result.mean_jct > 1
    assert 0 < result.balance_by_width[64] < 0.5
