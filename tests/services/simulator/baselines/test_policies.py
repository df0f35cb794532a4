"""Each baseline's own rule on a small case, and the rules that all of them must keep."""

import csv
import math
import random
import statistics

import pytest

from tenure.schemas.config.cluster import Budget, Config
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.hosts import Condition, HostSpec
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import HOUR, SECOND
from tenure.services.cli.main import main
from tenure.services.simulator.baselines.simulation import (
    BASELINES,
    EstimateError,
    simulate_baseline,
)
from tenure.services.simulator.engine.simulation import simulate
from tenure.services.simulator.faults import HostFault
from tenure.services.simulator.schedule import Costs
from tenure.services.simulator.trace import KeepsWork, TraceJob
from tests.support.policy.referee import judge

EXACT, FREE = EstimateError(), Costs()


def cluster(*sizes):
    hosts = (HostSpec(f"h-{number}", gpus, 4) for number, gpus in enumerate(sizes, 1))
    return ClusterFile(Config((Budget("a", 1), Budget("b", 1))), tuple(hosts))


def job(name, submit, gpus, duration, min_runtime=1, budget="a", user="u", **more):
    times = (duration * SECOND, min_runtime * SECOND)
    return TraceJob(name, submit * SECOND, budget, user, gpus, *times, **more)


def starts(policy, *trace, sizes=(8,), costs=FREE, error=EXACT):
    schedule = simulate_baseline(policy, cluster(*sizes), trace, costs, error)
    return {each.row.name: [run.start / SECOND for run in each.runs] for each in schedule.jobs}


BLOCKED = (job("first", 0, 4, 100), job("wide", 1, 8, 10))


def test_fifo_lets_nothing_pass():
    assert starts("fifo", *BLOCKED, job("small", 2, 1, 5))["small"] == [110]


def test_easy_lets_a_job_pass_only_if_it_ends_in_time():
    began = starts("easy", *BLOCKED, job("long", 2, 1, 99), job("short", 3, 1, 97))
    assert began == {"first": [0], "wide": [100], "long": [110], "short": [3]}


def test_easy_lets_long_jobs_use_only_what_the_first_will_not_need():
    long = [job(name, 2, 1, 500) for name in "xyz"]
    began = starts("easy", job("first", 0, 4, 100), job("wide", 1, 6, 10), *long)
    assert began == {"first": [0], "wide": [100], "x": [2], "y": [2], "z": [110]}


def test_easy_trusts_its_estimates():
    low = EstimateError(sigma=5, match="mean")  # Nearly every estimate is then next to nothing.
    trace = (job("first", 0, 4, 10**9), job("wide", 1, 8, 10), job("long", 2, 1, 10**9))
    began = [starts("easy", *trace, error=error)["long"] for error in (EXACT, low)]
    assert began == [[10**9 + 10], [2]]


def test_srpt_preempts_a_longer_run_once_its_protection_ends():
    trace = (job("long", 0, 8, 1000, min_runtime=60), job("short", 10, 8, 100))
    began = starts("srpt", *trace, costs=Costs(5 * SECOND, 0))
    assert began == {"long": [0, 165], "short": [65]}


def test_srpt_skips_a_wide_job_that_server_filling_puts_first():
    trace = (job("narrow", 0, 1, 10), job("wide", 0, 8, 20))
    assert starts("srpt", *trace) == {"narrow": [0], "wide": [10]}
    assert starts("server-filling", *trace) == {"narrow": [20], "wide": [0]}


def test_server_filling_leaves_out_a_wide_job_when_shorter_ones_fill_the_cluster():
    trace = (job("x", 0, 4, 10), job("y", 0, 4, 10), job("wide", 0, 8, 20))
    assert starts("server-filling", *trace) == {"x": [0], "y": [0], "wide": [10]}


def test_priority_protects_runs_up_to_a_budget_s_cap_only():
    trace = (job("within", 0, 4, 900), job("over", 1, 4, 900), job("b", 10, 4, 50, budget="b"))
    assert starts("priority", *trace) == {"within": [0], "over": [1, 60], "b": [10]}


def test_priority_inflates_for_a_user_who_has_waited():
    lesson = (job("hog", 0, 8, 7200, user="v"), job("slow", 1, 8, 10))
    later = (job("calm", 8000, 8, 900, user="v"), job("pushy", 8100, 8, 10))
    assert starts("priority", *later)["pushy"] == [8900]
    assert starts("priority", *lesson, *later)["pushy"] == [8100]


def test_quota_lends_nothing_and_runs_a_job_wider_than_its_partition_alone():
    trace = (job("x", 0, 4, 100), job("y", 0, 1, 100), job("wide", 0, 8, 10), job("z", 0, 1, 5))
    assert starts("quota", *trace) == {"x": [0], "y": [100], "wide": [200], "z": [210]}


@pytest.mark.parametrize("policy", BASELINES)
def test_a_baseline_admits_the_same_jobs_as_the_core(policy):
    widths = (0, 0.5, 1.5, 12, 16, 24)
    trace = [job(str(gpus), 0, gpus, 5) for gpus in widths] + [job("who", 0, 1, 5, budget="c")]
    schedule = simulate_baseline(policy, cluster(8, 8), trace, FREE, EXACT)
    assert set(schedule.refused) == set(simulate(cluster(8, 8), trace, FREE).refused)
    assert [(each.gpus, len(each.runs)) for each in schedule.jobs] == [(0, 1), (1, 1), (16, 1)]


@pytest.mark.parametrize(
    ("match", "centre"), [("median", statistics.median), ("mean", statistics.mean)]
)
def test_estimates_are_matched_as_asked_and_seeded(match, centre):
    trace = [job("x", 0, 1, 1000)] * 20_000
    estimates = list(EstimateError(1, match).estimates(trace))
    assert centre(estimates) == pytest.approx(1000 * SECOND, rel=0.03)
    assert statistics.stdev(map(math.log, estimates)) == pytest.approx(1, rel=0.03)
    assert estimates == list(EstimateError(1, match).estimates(trace))
    assert estimates != list(EstimateError(1, match, seed=2).estimates(trace))


@pytest.mark.parametrize("policy", BASELINES)
@pytest.mark.parametrize("seed", range(5))
def test_the_referee_finds_no_broken_rule(tmp_path, monkeypatch, policy, seed):
    monkeypatch.chdir(tmp_path)
    pick, times = random.Random(seed).choice, [0, 0, 0.001, 30, 60, 300, 330, 600, 3600]
    toml = '[[hosts]]\nname = "h"\ncount = 3\ngpus = 8\n[budgets]\na = 3\nb = 1\n'
    (tmp_path / "cluster.toml").write_text(toml)
    with (tmp_path / "trace.csv").open("w", newline="") as file:
        file.write("job,submit,budget,user,gpus,duration,min_runtime,patience\n")
        for n in range(80):
            who = (f"j{n}", pick(times) + 9 * pick(times), pick("ab"), pick("uv"))
            what = (pick([1, 1, 2, 3, 8, 12, 16, 24]), pick([*times, 20_000]), pick(times))
            csv.writer(file).writerow((*who, *what, pick(["", "", pick(times)])))
    stop, restart = pick([0, 30, 600]), pick([0, 30, 4000])
    flags = f"--policy {policy} --stop-delay {stop} --restart-cost {restart} --sigma {seed % 3}"
    assert main(f"simulate cluster.toml trace.csv --out out {flags}".split()) == 0
    files = (tmp_path / name for name in ("cluster.toml", "trace.csv", "out/runs.csv"))
    assert judge(*files, stop, restart)["examples"] == []


@pytest.mark.parametrize("policy", BASELINES)
@pytest.mark.parametrize("seed", range(8))
def test_on_unequal_hosts_with_faults_all_work_is_done_on_well_hosts(policy, seed):
    pick, times = random.Random(seed).choice, range(0, 24 * 3600, 600)
    hosts = cluster(8, 8, 8, 4, 4, 4, 0)
    widths, min_runtimes = (1, 3, 4, 8, 12, 16), (0, 600, 7200)
    trace = [
        job(
            *(str(n), submit, pick(widths), pick((600, 9000)), pick(min_runtimes), pick("ab")),
            keeps_work=list(KeepsWork)[n % len(KeepsWork)],
            save_every=300 * SECOND,
            patience=pick((None, None, HOUR)),
        )
        for n, submit in enumerate(sorted(pick(times) for _ in range(80)))
    ]
    kinds = (Condition.DEGRADED, Condition.DEAD)
    faults = [
        HostFault(pick(times) * SECOND, pick(hosts.hosts).name, pick(kinds), pick((0, HOUR)))
        for _ in range(60)
    ]
    costs = Costs(pick((0, 600, 900)) * SECOND, pick((0, 120)) * SECOND, 0, 450_000, 60_000)
    error = EstimateError(sigma=seed % 2)
    schedule = simulate_baseline(policy, hosts, trace, costs, error, faults=sorted(faults))
    assert not schedule.stuck and not schedule.refused
    for each in schedule.jobs:
        assert_ran_by_the_rules(each, costs)
    runs = [run for each in schedule.jobs for run in each.runs]
    assert_no_gpu_is_held_twice(runs)
    for fault in faults:
        for run in (run for run in runs if fault.host in [member.host for member in run.members]):
            assert not fault.start <= run.start < fault.start + fault.repair
            assert fault.kind is Condition.DEGRADED or not run.start < fault.start < run.end
    emptied = [each.empty - each.start for each in schedule.outages if each.empty is not None]
    assert max(emptied) <= 2 * HOUR + max(costs.stop_delay, costs.dump_time)


def assert_ran_by_the_rules(record, costs):
    row = record.row
    if not record.runs:
        assert record.ended == row.submit + row.patience
        return
    assert 0 <= record.runs[0].start - row.submit <= (row.patience or math.inf)
    assert sum(run.work_kept for run in record.runs) == row.duration
    for run in record.runs:
        assert sum(len(member.gpus) for member in run.members) == row.gpus
        if run.outcome is Outcome.PREEMPTED:
            is_dumped = row.keeps_work is KeepsWork.SUSPENDED and len(run.members) == 1
            delay = costs.dump_time if is_dumped else costs.stop_delay
            assert run.start + row.min_runtime <= run.notice == run.end - delay


def assert_no_gpu_is_held_twice(runs):
    free_from = {}
    for run in sorted(runs, key=lambda run: (run.start, run.end)):
        for gpu in ((member.host, index) for member in run.members for index in member.gpus):
            assert free_from.get(gpu, 0) <= run.start
            free_from[gpu] = run.end
