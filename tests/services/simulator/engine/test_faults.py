"""`tenure simulate --faults`, through its files."""

import csv
import json
import random
import subprocess
import sys
from collections import Counter

import pytest

HOUR = 3600


@pytest.fixture
def simulate(tmp_path):
    def run(jobs, faults, hosts=2, health=""):
        """Jobs are (submit, gpus, duration, min_runtime)."""
        toml = f'[[hosts]]\nname = "h"\ncount = {hosts}\ngpus = 8\n[budgets]\na = 1\nb = 1\n'
        (tmp_path / "cluster.toml").write_text(f"{toml}[health]\n{health}")
        rows = [f"{n},{'ab'[n % 2]},u,{','.join(map(str, job))}" for n, job in enumerate(jobs)]
        header = "job,budget,user,submit,gpus,duration,min_runtime"
        (tmp_path / "trace.csv").write_text("\n".join([header, *rows]))
        (tmp_path / "faults.csv").write_text("\n".join(["host,start,repair,kind", *faults]))
        words = "simulate cluster.toml trace.csv --faults faults.csv --out out --stop-delay 30"
        command = [sys.executable, "-m", "tenure", *words.split(), "--restart-cost", "120"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        if done.returncode:
            return done.stderr
        with (tmp_path / "out/runs.csv").open() as file:
            runs = list(csv.DictReader(file))
        return runs, json.loads((tmp_path / "out/summary.json").read_text())

    return run


def brief(runs):
    return [
        " ".join(run[k] or "-" for k in ("host", "start", "notice", "end", "outcome"))
        for run in runs
    ]


def test_a_degraded_host_loses_its_run_when_the_protection_ends_and_then_returns(simulate):
    runs, summary = simulate([(0, 8, 5000, HOUR)], ["h-1,100,1000,degraded"], hosts=1)
    assert brief(runs) == ["h-1 0 3600 3630 preempted", "h-1 4630 - 6150 finished"]
    assert summary["faults"]["time_to_empty"]["max"] == 3530


def test_a_site_may_wait_for_jobs_instead(simulate):
    runs, summary = simulate(
        [(0, 8, 5000, HOUR)], ["h-1,100,9,degraded"], 1, "wait_for_jobs = true"
    )
    assert brief(runs) == ["h-1 0 - 5000 finished"]
    assert summary["faults"]["time_to_empty"]["max"] == 4900


def test_a_dead_host_loses_its_whole_gang_at_once(simulate):
    runs, summary = simulate([(0, 16, 5000, HOUR)], ["h-2,100,1000,dead"])
    assert brief(runs) == [
        *(f"{host} 0 - 100 lost" for host in ("h-1", "h-2")),
        *(f"{host} 1100 - 6120 finished" for host in ("h-1", "h-2")),
    ]
    assert (summary["faults"]["runs_lost"], summary["preemptions"]) == (1, 0)


def test_faults_that_overlap_keep_the_host_out_until_the_last_is_repaired(simulate):
    faults = ["h-1,100,1000,degraded", "h-1,200,10,dead", "h-1,1200,300,degraded"]
    runs, _ = simulate([(0, 8, 500, HOUR)], faults, hosts=1)
    assert brief(runs) == ["h-1 0 - 200 lost", "h-1 1500 - 1920 finished"]


def test_a_cap_on_drains_holds_only_if_the_file_sets_one(simulate):
    jobs, faults = [(10, 8, 100, HOUR)], [f"h-{n},0,1000,degraded" for n in (1, 2, 3)]
    assert simulate(jobs, faults, hosts=3)[0][0]["start"] == "1000"
    assert simulate(jobs, faults, hosts=3, health="max_drains = 2")[0][0]["start"] == "10"


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("h-9,0,1,dead", "no host 'h-9'. Its hosts are h-1 to h-2"),
        ("h-1,0,1,ill", "Use degraded or dead"),
        ("h-1,0,-1,dead", "repair is -1"),
        ("h-1,noon,1,dead", "start is 'noon'"),
    ],
)
def test_a_bad_row_is_named(simulate, row, words):
    message = simulate([(0, 8, 1, HOUR)], [row])
    assert "faults.csv, line 2" in message and words in message


@pytest.mark.parametrize("seed", range(3))
def test_under_many_faults_all_work_is_done_and_no_sick_host_takes_a_run(simulate, seed):
    pick, times = random.Random(seed).choice, range(0, 48 * HOUR, 600)
    jobs = [
        (pick(times), pick((1, 4, 8, 16, 32)), pick((600, 4 * HOUR)), pick((0, 600, 2 * HOUR)))
        for _ in range(150)
    ]
    faults = [
        (f"h-{pick(range(1, 7))}", pick(times), pick((0, 600, HOUR)), pick(("degraded", "dead")))
        for _ in range(150)
    ]
    runs, summary = simulate(jobs, [",".join(map(str, fault)) for fault in faults], hosts=6)
    assert (summary["finished"], summary["promises_broken"]) == (len(jobs), 0)
    assert summary["faults"]["time_to_empty"]["max"] <= 2 * HOUR + 30

    work = Counter()
    for run in {(run["job"], run["run"]): run for run in runs}.values():
        begins = float(run["start"]) + (0 if run["run"] == "1" else 120)
        work[int(run["job"])] += max(0, float(run["notice"] or run["end"]) - begins)
    assert all(work[n] == pytest.approx(job[2], abs=30) for n, job in enumerate(jobs))
    for host, start, repair, kind in faults:
        for run in (run for run in runs if run["host"] == host):
            assert not start <= float(run["start"]) < start + repair
            assert kind == "degraded" or not float(run["start"]) < start < float(run["end"])


def test_a_dead_host_past_the_cap_loses_its_run_when_its_turn_comes(simulate):
    faults = ["h-2,0,1000,degraded", "h-1,100,9000,dead"]
    runs, _ = simulate([(10, 8, 5000, HOUR)], faults, health="max_drains = 1")
    assert brief(runs) == ["h-1 10 - 1000 lost", "h-2 1000 - 5130 finished"]
