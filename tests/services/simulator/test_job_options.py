"""A trace's columns for needs and pools, and how pools and caps are scored."""

import pytest

MIXED = """
[[hosts]]
name = "new"
pool = "new"
gpus = 2
gpu_memory = "80G"
gpu_model = "H100"
[[hosts]]
name = "old"
pool = "old"
count = 2
gpus = 2
gpu_memory = "40G"
labels = ["rack=r7", "ssd"]
devices = [{ name = "fpga" }]
[budgets]
a = 1
b = 1
[pools.new]
weights = { a = 3 }
"""
ONE_HOST = '[[hosts]]\nname = "h"\ngpus = 8\n[budgets]\na = 1\nb = 1\n'


@pytest.mark.parametrize(
    ("column", "cell", "runs"),
    [
        ("pools", "old;new", ["old-1 0 1"]),
        ("Pool", "old", ["old-1 0 1"]),
        ("gpu_model", "V100|H100", ["new-1 0 1"]),
        ("labels", "ssd; rack=r7|r8", ["old-1 0 1"]),
        ("devices", "fpga:1", ["old-1 0 1"]),
        ("hosts", "2", ["old-1 0", "old-2 0"]),
    ],
)
def test_a_job_runs_where_it_asks(site, column, cell, runs):
    site(MIXED, [f"0,a,2,60,{cell}"], columns=column)
    assert site.runs("host gpus") == runs


@pytest.mark.parametrize(
    ("column", "cell"), [("gpu_part", "0.5"), ("gpu_memory", "40G"), ("memory", "800G")]
)
def test_two_fit_and_a_third_waits(site, column, cell):
    site(ONE_HOST, [f"0,a,{1 if column == 'memory' else 8},60,{cell}"] * 3, columns=column)
    assert site.runs("start") == ["0", "0", "60"]


def test_priority_orders_a_users_jobs(site):
    site(ONE_HOST, ["0,a,8,60,", "1,a,8,60,-1", "2,a,8,60,5"], columns="priority")
    assert site.runs("start") == ["0", "120", "60"]


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        ("gpu_part", "nan", "gpu_part is nan"),
        ("gpu_part", "0", "from 0.001 to 1"),
        ("cpus", "-1", "cpus is -1"),
        ("memory", "16", "in memory, '16' is not a size"),
        ("gpu_memory", "-1G", "in gpu_memory, '-1G' is not a size"),
        ("hosts", "1.5", "Use a whole number"),
        ("priority", "high", "priority is 'high'"),
        ("labels", "a==b", "is not a selector"),
        ("devices", "fpga:-1", "is not a device"),
    ],
)
def test_a_bad_cell_is_named(site, column, cell, words):
    site(MIXED, ["0,a,1,60,", f"0,a,1,60,{cell}"], columns=column, code=1)
    assert "trace.csv, line 3" in site.output and words in site.output


@pytest.mark.parametrize("policy", ["tenure", "fifo"])
def test_what_can_never_run_is_refused_with_the_reason(site, policy):
    jobs = ["0,a,1,60,mars,,", "0,a,1,60,,81G,", "0,a,0.5,60,,,0.5", "0,a,1,60,,,"]
    summary = site(MIXED, jobs, "--policy", policy, columns="pools,gpu_memory,gpu_part")
    reasons = {each["job"]: each["reason"] for each in summary["refused"]}
    assert "no pool 'mars'" in reasons["j1"] and "81G" in reasons["j2"]
    assert "Give one of them" in reasons["j3"] and summary["finished"] == 1


def test_a_job_is_scored_by_what_its_host_granted(site):
    jobs = ["0,a,1,3600,20G,new;old", "0,b,1,3600,20G,old"]
    summary = site(MIXED, jobs, columns="gpu_memory,pools")
    assert [budget["held_gpu_hours"] for budget in summary["budgets"]] == [0.25, 0.5]
    assert summary["gpu_hours"]["held"] == 0.75


def test_each_pool_owes_by_its_own_weights(site):
    summary = site(MIXED, ["0,a,2,3600,new", "0,b,2,3600,old"], columns="pools")
    assert [budget["owed_gpu_hours"] for budget in summary["budgets"]] == [1.5, 2]
    assert [budget["share"] for budget in summary["budgets"]] == pytest.approx([7 / 12, 5 / 12])
    assert {pool["name"]: pool["occupancy"] for pool in summary["pools"]} == {"new": 1, "old": 0.5}
    assert summary["occupancy"] == 0.6667 and "Budgets in old" in site.page()


def test_a_job_that_moves_counts_in_each_pool_for_its_time_there(site):
    faults = ["new-1,1800,9999,dead"]
    summary = site(MIXED, ["0,a,2,3600,new;old"], columns="pools", faults=faults)
    assert [pool["budgets"][0]["held_gpu_hours"] for pool in summary["pools"]] == [1, 1]


def test_a_what_if_changes_a_pools_own_weights_too(site):
    given, changed = site(MIXED, ["0,a,1,60"], "--what-if", "a=+20%", command="compare")
    assert [pool["budgets"][0]["share"] for pool in given["pools"]] == [0.75, 0.5]
    assert [pool["budgets"][0]["share"] for pool in changed["pools"]] == pytest.approx([0.9, 0.6])


def test_a_baseline_says_what_it_ignores(site):
    cluster, flags = MIXED + "[queues.a]\nmax_gpus = 4", ("--policy", "tenure,easy")
    own, easy = site(cluster, ["0,a,1,60,old"], *flags, columns="pools", command="compare")
    assert (own["ignored"], easy["ignored"]) == ([], ["pools", "caps", "the column pools"])
    assert all("Ignored under easy: pools, caps" in text for text in (site.output, site.page()))


@pytest.mark.parametrize("window", ["7d", "10m"])
def test_a_job_outwaits_a_cap_that_is_longer_than_the_windows(site, window):
    caps = f'[queues.a]\nmax_gpu_hours = 8\nperiod = "40d"\n[policy]\nwindow = "{window}"'
    summary = site(ONE_HOST + caps, ["0,a,8,3600"] * 2)
    assert summary["finished"] == 2 and summary["wait"]["max"] > 39 * 86400
    assert "caps held back 1 job of a" in site.output


def test_a_capped_budget_is_not_called_starved(site):
    jobs = [f"{hour * 3600},{budget},2,3600" for hour in range(48) for budget in "aaab"]
    summary = site(ONE_HOST + "[queues.a]\nmax_gpus = 2", jobs)
    assert summary["verdict"] == "stable" and "a cap held back" in summary["starvation"]["sentence"]
    assert summary["capped"][0]["reason"] == "a has 2 GPUs, and its cap is 2"
