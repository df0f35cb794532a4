"""Elastic pools in a simulation: growth, stock, spot notices and what they cost."""

import random
from collections import defaultdict
from itertools import pairwise

import pytest

CLOUD = """
[budgets]
a = 1
b = 1
[[pools.cloud.tiers]]
name = "spot"
gpus = 8
max_hosts = 2
price = 10
[[pools.cloud.tiers]]
name = "demand"
gpus = 8
max_hosts = 2
price = 30
"""


def column(summary, name):
    return [tier[name] for tier in summary["tiers"]]


def test_tiers_grow_in_order_and_are_paid_for_until_they_shrink(site):
    summary = site(CLOUD, ["0,a,16,2700", "0,a,8,2700"], "--boot-delay", "5m")
    assert site.runs("host start") == [f"cloud-{h} 300" for h in ("spot-1", "spot-2", "demand-3")]
    assert (column(summary, "host_hours"), column(summary, "cost")) == ([2, 1], [20, 30])
    assert (summary["gpus"], summary["occupancy"]) == (24, 1)
    assert "cloud-demand" in site.output and "cloud-demand" in site.page()


def test_a_tier_keeps_its_minimum_from_the_start(site):
    summary = site(CLOUD + "min_hosts = 1", ["1000,a,8,3480"])
    assert site.runs("host start") == ["cloud-demand-1 1120"]
    assert column(summary, "cost") == [0, 30]


def test_a_tier_with_no_stock_falls_to_the_next(site):
    summary = site(CLOUD, ["0,a,8,60"], faults=["cloud-spot,0,3600,out of stock"])
    assert site.runs("host start") == ["cloud-demand-2 120"]
    assert (column(summary, "never_joined"), column(summary, "cost")[0]) == ([1, 0], 0)


def test_work_outwaits_a_long_shortage(site):
    faults = [f"cloud-{tier},0,{86400},out_of_stock" for tier in ("spot", "demand")]
    assert site(CLOUD + '[policy]\nwindow = "4h"', ["0,a,8,60"], faults=faults)["finished"] == 1


@pytest.mark.parametrize(
    ("notice", "end"), [(120, "1000 1030 preempted"), (10, "- 1010 lost"), (0, "- 1000 lost")]
)
def test_a_spot_notice_ends_a_protected_gangs_work(site, notice, end):
    faults = [f"cloud-spot,1000,3600,reclaimed,{notice},1"]
    summary = site(CLOUD, ["0,a,16,2000"], "--stop-delay", "30", faults=faults)
    assert site.runs()[:2] == [f"j1 cloud-spot-{n} 120 {end}" for n in (1, 2)]
    start, stop = map(float, site.runs("start end")[-1].split())
    assert stop - start == 2000 - 880
    assert (column(summary, "reclaimed"), column(summary, "runs_reclaimed")) == ([1, 0], [1, 0])
    assert summary["preemptions"] + column(summary, "runs_lost")[0] == 1


def test_a_job_that_the_spending_cap_never_allows_is_stuck_with_that_reason(site):
    summary = site(
        '[pools.cloud]\nspending_cap = 1\nspending_period = "1d"' + CLOUD, ["0,a,8,60"], code=1
    )
    assert summary["stuck"] == ["j1"] and "would pass the cap" in site.output
    assert summary["why_stuck"].startswith("It waits for 8 GPUs: ")
    assert "would pass the cap" in summary["capped"][0]["reason"]


def test_hosts_that_boot_too_slowly_never_join(site):
    summary = site(CLOUD + '[policy]\nwindow = "1h"', ["0,a,8,60"], "--boot-delay", "1h", code=1)
    assert column(summary, "hosts") == [0, 0] and all(column(summary, "cost"))


def test_a_baseline_needs_fixed_hosts(site):
    site(CLOUD, ["0,a,8,60"], "--policy", "fifo", code=1)
    assert "fifo cannot grow a tier" in site.output
    assert len(site(CLOUD, ["0,a,8,60"], command="compare")) == 1
    assert "The baselines are left out" in site.output
    summary = site(CLOUD + '[[hosts]]\nname = "h"\ngpus = 8', ["0,a,16,60"], "--policy", "fifo")
    assert summary["ignored"] == ["tiers"] and "no tiers" in summary["refused"][0]["reason"]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("spot,0,1,reclaimed", "Its tiers are cloud-spot, cloud-demand"),
        ("cloud-spot-1,0,1,dead", "name the tier"),
        ("cloud-spot,0,1,reclaimed,nan", "notice is nan"),
        ("cloud-spot,0,1,reclaimed,,0", "count is 0"),
    ],
)
def test_a_bad_row_is_named(site, row, words):
    site(CLOUD, ["0,a,8,60"], faults=[row], code=1)
    assert "faults.csv, line 2" in site.output and words in site.output


@pytest.mark.parametrize("seed", range(4))
def test_under_many_notices_all_work_is_done_and_no_gpu_is_held_twice(site, seed):
    pick, times = random.Random(seed).choice, range(0, 48 * 3600, 600)
    jobs = [f"{pick(times)},{pick('ab')},{pick((1, 4, 8, 16))},{pick((600, 9000))}" for _ in times]
    faults = [
        f"cloud-{pick(('spot', 'demand'))},{pick(times)},{pick((0, 3600))},"
        f"{pick(('reclaimed', 'out_of_stock'))},{pick((0, 10, 30, 120))},{pick((1, ''))}"
        for _ in range(40)
    ]
    cluster = CLOUD + '[[hosts]]\nname = "own"\npool = "cloud"\ngpus = 8'
    summary = site(cluster, jobs[:120], "--stop-delay=30", faults=[*faults, "own-1,9000,600,dead"])
    assert summary["finished"] == 120 and summary["occupancy"] <= 1
    hours, held = summary["gpu_hours"], defaultdict(list)
    work = sum(int(job.split(",")[2]) * int(job.split(",")[3]) for job in jobs[:120]) / 3600
    assert hours["held"] - hours["overhead"] == pytest.approx(work, abs=0.1)
    for host, start, end, *gpus in map(str.split, site.runs("host start end gpus")):
        for gpu in gpus:
            held[host, gpu].append((float(start), float(end)))
    assert all(a[1] <= b[0] for spans in held.values() for a, b in pairwise(sorted(spans)))
