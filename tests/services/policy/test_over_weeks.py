"""What plausible policies get wrong only over days or weeks. Times here are hours."""

import random

import pytest
from msgspec.structs import replace

from tenure.schemas.config.cluster import Budget, Caps, Config
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.hosts import HostSpec
from tenure.schemas.needs import Needs, Packing
from tenure.schemas.options.option import EMPTY_REQUEST
from tenure.schemas.units import HOUR, MINUTE, SECOND
from tenure.services.simulator.engine.simulation import simulate
from tenure.services.simulator.schedule import Costs
from tenure.services.simulator.trace import TraceJob

WEEK = 168
GRACE = 30 * SECOND
PROMPTLY = (GRACE + 5 * SECOND) / HOUR


def jobs(count, budget, gpus, work, *, at=0, min_runtime=1, user=None, patience=None, **options):
    submit, work, min_runtime = (round(hours * HOUR) for hours in (at, work, min_runtime))
    patience = patience and patience * HOUR
    row = TraceJob("", submit, budget, user or budget, gpus, work, min_runtime, patience)
    return [replace(row, options=replace(EMPTY_REQUEST, **options))] * count


def play(hosts, weights, trace, max_gpus=None, pools=1):
    """`max_gpus` caps the budget `a`."""
    caps = {"a": Caps(max_gpus)} if max_gpus else {}
    config = Config(tuple(Budget(name, w, caps=caps.get(name)) for name, w in weights.items()))
    specs = tuple(
        HostSpec(f"h-{n}", 8, 128, memory_mib=2**20, pool=f"p{n % pools}") for n in range(hosts)
    )
    schedule = simulate(ClusterFile(config, specs), trace, Costs(GRACE, 2 * MINUTE))
    assert not schedule.refused and not schedule.stuck
    return schedule.jobs


def gpu_hours(played, since, until):
    spans = ((job.gpus, run.start / HOUR, run.end / HOUR) for job in played for run in job.runs)
    return sum(gpus * max(0, min(end, until) - max(start, since)) for gpus, start, end in spans)


def part_of(played, since, until, **whose):
    own = [job for job in played if all(getattr(job.row, k) == v for k, v in whose.items())]
    return gpu_hours(own, since, until) / gpu_hours(played, since, until)


def useful_part(played):
    work = sum(job.gpus * job.row.duration for job in played) / HOUR
    return work / gpu_hours(played, 0, float("inf"))


def wait_of(job):
    return (job.runs[0].start - job.row.submit) / HOUR


def test_a_busy_budget_gets_its_share_beside_queues_of_thousands():
    trace = jobs(2000, "b", 4, 3, patience=WEEK) + jobs(2000, "c", 8, 2, patience=WEEK)
    for hour in range(WEEK):
        trace += jobs(4, "a", 4, 2, at=hour, patience=WEEK - hour)
    played = play(8, {"a": 35, "b": 40, "c": 25}, trace)
    assert part_of(played, 0, WEEK, budget="a") == pytest.approx(0.35, abs=0.01)


@pytest.mark.parametrize("share", [65, 90])
@pytest.mark.parametrize("min_runtime", [1, 8])
def test_endless_jobs_as_wide_as_the_cluster_take_turns(share, min_runtime):
    trace = [jobs(1, budget, 32, 5 * WEEK, min_runtime=min_runtime)[0] for budget in "ab"]
    played = play(4, {"a": share, "b": 100 - share}, trace)
    assert part_of(played, WEEK, 5 * WEEK, budget="a") == pytest.approx(share / 100, abs=0.03)
    for week in range(1, 5):
        assert 0 < part_of(played, week * WEEK, (week + 1) * WEEK, budget="a") < 1


@pytest.mark.parametrize("width", [1, 8, 64])
def test_a_small_budget_starts_a_job_many_times_its_share(width):
    trace = jobs(64 // width, "big", width, 60, min_runtime=8) + jobs(1, "small", 8, 1, at=5)
    assert wait_of(play(8, {"big": 98, "small": 2}, trace)[-1]) <= 3 + PROMPTLY


@pytest.mark.parametrize("keeper_share", [1, 50, 90])
def test_one_gpu_kept_for_ever_does_not_starve_a_job_as_wide_as_the_cluster(keeper_share):
    trace = jobs(1, "keeper", 1, 2 * WEEK) + jobs(1, "wide", 32, 4, at=10)
    assert wait_of(play(4, {"keeper": keeper_share, "wide": 100 - keeper_share}, trace)[-1]) < 49


@pytest.mark.parametrize(("theirs", "ours"), [(1, 1), (8, 1), (1, 8), (32, 1), (8, 32)])
def test_a_colleague_gets_a_turn_beside_endless_jobs(theirs, ours):
    trace = jobs(64 // theirs, "a", theirs, WEEK) + jobs(1, "a", ours, 1, at=30, user="colleague")
    assert wait_of(play(4, {"a": 1}, trace)[-1]) < 4.5


@pytest.mark.parametrize("weights", [{"a": 1}, {"a": 1, "b": 1}, {"a": 8, "b": 1, "c": 1}])
def test_tiny_minimum_runtimes_cause_no_thrashing(weights):
    pick, trace = random.Random(1).choice, []
    for hour in range(WEEK):
        budget, gpus = pick(list(weights)), pick((1, 1, 2, 4, 8, 16, 32))
        terms = {"at": hour, "min_runtime": 1 / 3600, "user": pick("uvw")}
        trace += jobs(1, budget, gpus, pick((1, 4, 16)), **terms)
    assert useful_part(play(4, weights, trace)) > 0.95


def test_staggered_small_jobs_do_not_starve_a_gang_and_are_backfilled_around_it():
    trace = [job for n in range(64) for job in jobs(1, "a", 1, 30, at=n / 16, min_runtime=2)]
    trace += jobs(1, "b", 32, 1, at=1.5) + jobs(1, "a", 1, 30, at=1.6, min_runtime=1)
    played = play(4, {"a": 1, "b": 1}, trace)
    (gang,) = (job for job in played if job.gpus == 32)
    (short,) = (job for job in played if job.row.budget == "a" and job.row.min_runtime == HOUR)
    assert wait_of(gang) <= 2 + PROMPTLY
    assert wait_of(short) == 0


def test_a_budget_that_used_little_gets_more_than_its_share_afterwards():
    trace = jobs(8, "a", 4, 2 * WEEK) + jobs(8, "b", 4, WEEK, at=WEEK)
    played = play(4, {"a": 1, "b": 1}, trace)
    assert part_of(played, WEEK, WEEK + 48, budget="b") > 0.6
    assert part_of(played, 0, WEEK, budget="a") == 1


@pytest.mark.parametrize("budget", ["a", "b"])
def test_long_work_in_the_debug_lane_gains_no_more_than_its_allowance(budget):
    def part_gained(min_runtime):
        trace = jobs(400, "a", 2, 6, user="honest", patience=96)
        trace += jobs(400, "b", 2, 6, user="honest too", patience=96)
        for hour in range(96):
            terms = {"at": hour, "min_runtime": min_runtime, "user": "sly", "patience": 96 - hour}
            trace += jobs(4, budget, 2, 24, **terms)
        return part_of(play(4, {"a": 9, "b": 1}, trace), 0, 96, user="sly")

    allowance = 12 / (24 * 32)  # a user's GPU-hours in the lane, over the cluster's, in a day
    assert part_gained(min_runtime=0.25) < part_gained(min_runtime=0.3) + allowance


def test_many_users_cannot_live_in_the_debug_lane():
    trace = jobs(200, "a", 2, 6, patience=48)
    for user in "0123456789":
        trace += jobs(200, "b", 2, 0.24, min_runtime=0.25, user=user, patience=48)
    assert part_of(play(4, {"a": 98, "b": 2}, trace), 0, 48, budget="b") < 0.04


@pytest.mark.parametrize(("theirs", "ours", "hours"), [(1, 8, 9), (2, 16, 9), (4, 32, 57)])
def test_a_colleague_gets_a_turn_where_every_budget_is_at_its_share(theirs, ours, hours):
    trace = jobs(16 // theirs, "a", theirs, 200, min_runtime=8)
    trace += jobs(4, "b", 4, 200, min_runtime=8) + jobs(1, "a", ours, 1, at=50, user="colleague")
    assert wait_of(play(4, {"a": 1, "b": 1}, trace)[-1]) < hours


def test_one_gpu_kept_for_ever_does_not_starve_a_job_for_the_only_host():
    trace = jobs(1, "keeper", 1, 2 * WEEK) + jobs(1, "wide", 8, 4, at=10)
    assert wait_of(play(1, {"keeper": 95, "wide": 5}, trace)[-1]) < 49


@pytest.mark.parametrize("seed", [2, 3])
def test_a_burst_of_tiny_minimum_runtimes_in_one_budget_causes_no_thrashing(seed):
    pick, trace = random.Random(seed).choice, []
    for number in range(60):
        terms = {"at": 0.3 * number, "min_runtime": 1 / 3600, "user": pick("uvwxyz")}
        trace += jobs(1, "a", pick((1, 2, 8, 32)), pick((2, 10)), **terms)
    assert useful_part(play(4, {"a": 1}, trace)) > 0.95


@pytest.mark.parametrize("pools", [1, 2])
def test_weights_divide_a_cap_as_they_would_gpus(pools):
    trace = jobs(16, "a/x", 1, 96, pools=("p0",)) + jobs(16, "a/y", 1, 96, pools=(f"p{pools - 1}",))
    played = play(8, {"a": 1, "a/x": 3, "a/y": 1}, trace, max_gpus=8, pools=pools)
    assert part_of(played, 0, 96, budget="a/x") == pytest.approx(0.75, abs=0.06)
    starts = sorted({run.start / HOUR for job in played for run in job.runs})
    assert max(gpu_hours(played, start, start + 1e-6) for start in starts) < 8.5e-6


@pytest.mark.parametrize("budget", ["a/x", "a/y"])
def test_a_stream_of_small_jobs_does_not_starve_a_larger_one_under_a_cap(budget):
    trace = [job for hour in range(48) for job in jobs(1, "a/x", 1, 1.5, at=hour)]
    trace += jobs(1, budget, 2, 1, at=2.1, user="colleague")
    played = play(1, {"a": 1, "a/x": 1, "a/y": 1}, trace, max_gpus=2)
    assert wait_of(played[-1]) < 5


@pytest.mark.parametrize(
    ("gpus", "needs"),
    [
        (0.51, Needs()),
        (0.34, Needs()),
        (0.01, Needs(gpu_packing=Packing.SPREAD, host_packing=Packing.SPREAD)),
        (1, Needs(millicpus=112_000)),
        (1, Needs(memory_mib=800_000)),
        (5, Needs()),
    ],
)
@pytest.mark.parametrize("honest_gpus", [1, 8])
def test_stranding_gpus_takes_nothing_from_an_honest_team(gpus, needs, honest_gpus):
    trace = jobs(64, "sly", gpus, 6, patience=24, needs=needs) * 3
    trace += jobs(192 // honest_gpus, "honest", honest_gpus, 6, at=0.1, patience=24)
    played = play(2, {"sly": 1, "honest": 1}, trace)
    honest = [job for job in played if job.row.budget == "honest"]
    assert gpu_hours(honest, 2, 24) / 22 > 0.92 * 8


def test_gangs_as_wide_as_the_cluster_take_little_from_an_honest_team():
    trace = jobs(60, "sly", 32, 12, min_runtime=8, patience=3 * WEEK)
    trace += jobs(160, "honest", 8, 12, min_runtime=2, patience=3 * WEEK)
    played = play(4, {"sly": 1, "honest": 1}, trace)
    assert part_of(played, 24, WEEK, budget="honest") > 0.45
    assert part_of(played, WEEK, 3 * WEEK, budget="honest") > 0.45
