"""The ways in which a simulated job keeps its work, under the core and under a baseline."""

import pytest

ONE_HOST = '[[hosts]]\nname = "h"\ncount = 1\ngpus = 8\n[budgets]\na = 1\nb = 1'
TWO_HOSTS = ONE_HOST.replace("count = 1", "count = 2")
COSTS = ("--stop-delay=30", "--restart-cost=120", "--dump-time=200", "--restore-time=50")

under_both = pytest.mark.parametrize("policy", ["tenure", "srpt"])


def interrupted(site, keeps_work, *flags, gpus=8, cluster=ONE_HOST, **more):
    """j1 has 10,000 s of work, and is told to stop for j2 after 5,000."""
    jobs = [f"0,a,{gpus},10000,{keeps_work}", f"5000,b,{gpus},1000,"]
    return site(cluster, jobs, *COSTS, *flags, columns="keeps_work", **more)


@under_both
@pytest.mark.parametrize(
    ("cell", "flags", "gone", "resumed_for", "lost"),
    [
        ("", "", 5030, 120 + 5000, 0),
        ("Signal", "--suspend", 5030, 120 + 5000, 0),
        ("undeclared", "", 5030, 120 + 5000, 0),
        ("1400", "", 5030, 120 + 5800, 800),
        ("", "--save-every=1400", 5030, 120 + 5800, 800),
        ("never", "", 5030, 120 + 10000, 5000),
        ("suspended", "", 5200, 50 + 5000, 0),
        ("never", "--suspend", 5200, 50 + 5000, 0),
        ("", "--lose-work=1 --suspend", 5200, 50 + 5000, 0),
    ],
)
def test_each_way_has_its_cost(site, policy, cell, flags, gone, resumed_for, lost):
    summary = interrupted(site, cell, f"--policy={policy}", *flags.split())
    assert site.runs("job start notice end") == [
        f"j1 0 5000 {gone}",
        f"j1 {gone + 1000} - {gone + 1000 + resumed_for}",
        f"j2 {gone} - {gone + 1000}",
    ]
    assert summary["gpu_hours"]["lost"] == pytest.approx(8 * lost / 3600, abs=0.01)
    assert summary["suspensions"] == (gone == 5200) == ("Suspended" in site.output)


@under_both
def test_a_gang_is_not_suspended(site, policy):
    summary = interrupted(site, "suspended", f"--policy={policy}", gpus=16, cluster=TWO_HOSTS)
    assert summary["suspensions"] == 0
    assert site.runs("start end")[1:3] == ["0 5030", "6030 16150"]


@under_both
def test_a_restored_run_whose_host_dies_loses_the_dump_too(site, policy):
    summary = interrupted(site, "suspended", f"--policy={policy}", faults=["h-1,7200,800,dead,,"])
    assert site.runs("start end")[:3] == ["0 5200", "6200 7200", "8000 18120"]
    assert summary["gpu_hours"]["lost"] == pytest.approx(8 * 6000 / 3600, abs=0.01)


def test_a_dump_takes_the_stop_delay_unless_it_is_given_its_own_time(site):
    jobs = ["0,a,8,10000,suspended", "5000,b,8,1000,"]
    assert site(ONE_HOST, jobs, columns="keeps_work")["suspensions"] == 1
    assert site.runs("start end")[:2] == ["0 5000", "6000 11000"]
    site(ONE_HOST, jobs, *COSTS[:2], columns="keeps_work")
    assert site.runs("start end")[:2] == ["0 5030", "6030 11150"]


def test_jobs_that_lose_their_work_at_every_turn_are_held_and_not_stuck(site):
    summary = site(ONE_HOST, ["0,a,8,1e7", "0,b,8,1e7"], "--lose-work=1")
    assert (len(summary["held"]), summary["finished"], summary["stuck"]) == (1, 1, [])
    assert "1 finished, 0 withdrawn, 0 refused, 1 held for losing their work" in site.output
    assert "Jobs that were held" in site.page()


def test_checkpoints_that_are_rarer_than_preemptions_leave_jobs_stuck(site):
    summary = site(ONE_HOST, ["0,a,8,1e7", "0,b,8,1e7"], "--save-every=100d", code=1)
    assert summary["stuck"] == ["j1", "j2"] and "take turns for ever" in site.output


@pytest.mark.parametrize("cell", ["sometimes", "periodically", "0", "-5"])
def test_a_cell_that_names_no_way_is_explained(site, cell):
    interrupted(site, cell, code=1)
    assert f"line 2: keeps_work is '{cell}'. Write one of signal, suspended" in site.output
