"""One simulated lab, scored by the referee, by `tenure simulate`, and by a live API."""

import json
import subprocess
import sys
from contextlib import AsyncExitStack
from itertools import cycle

import aiohttp
import pytest
from msgspec.structs import asdict, replace

from tenure.projections.processors.journal import Processor
from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.config.reading import read_cluster_file
from tenure.schemas.http.people import Role, TokenRequest
from tenure.schemas.units import DAY, SECOND, seconds
from tenure.services.simulator.schedule import Costs, write_schedule
from tenure.services.simulator.scoring.summary import summarize
from tenure.services.simulator.trace import KeepsWork, read_trace
from tenure.services.simulator.workload import Lab, write_lab
from tests.support import api
from tests.support.policy.lab_journal import Recorder, daily_faults
from tests.support.policy.referee import judge
from tests.support.storage.journals import commit_steps

LAB = Lab(hosts=2, days=9, load=1.0)
COSTS = Costs(stop_delay=60 * SECOND, restart_cost=120 * SECOND)
ZERO = 19_000 * DAY + 1_234_567  # on no hour of the clock
SHARED = ("occupancy", "delivery", "daily_delivery", "unallocated_part")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_lab(LAB, folder := tmp_path_factory.mktemp("lab"))
    return folder


def refereed(folder, runs):
    verdict = judge(folder / "cluster.toml", folder / "trace.csv", runs, 60, 120)
    assert verdict["broken_rules"] == 0 and 0 < verdict["daily_delivery"] < 1
    return verdict


def shared(figures, names=SHARED):
    return pytest.approx({name: figures[name] for name in names}, abs=1e-4)


def recorded(folder, with_faults=False):
    cluster, recorder = read_cluster_file(folder / "cluster.toml"), Recorder(ZERO)
    faults = daily_faults(cluster.hosts, LAB.days) if with_faults else ()
    schedule = recorder.simulate(cluster, read_trace(folder / "trace.csv"), COSTS, faults)
    return recorder.steps, schedule, summarize(cluster, schedule, "tenure")


@pytest.fixture(scope="module")
def healthy_lab(folder):
    steps, schedule, summary = recorded(folder)
    write_schedule(schedule, folder)
    (folder / "promises.csv").write_text("job,made,start_by\n")  # Its times were the journal's.
    return steps, summary, refereed(folder, folder / "runs.csv")


async def live_report(log, database, steps, summary):
    await commit_steps(log, steps)
    await Processor(log, database).handle([])
    async with aiohttp.ClientSession() as session, AsyncExitStack() as stack:
        lab = api.Lab(log, database, session, stack)
        *_, url = await lab.start_api()
        since, until = (seconds(ZERO) + t for t in (summary.scored_from, summary.scored_until))
        token = await Tokens(database).create(TokenRequest("ada", Role.AUDITOR))
        return await api.Caller(session, url, token.secret).get("report", since=since, until=until)


def test_tenure_simulate_agrees(folder):
    words = "simulate cluster.toml trace.csv --out out --stop-delay 60 --restart-cost 120"
    subprocess.run([sys.executable, "-m", "tenure", *words.split()], cwd=folder, check=True)
    summary = json.loads((folder / "out/summary.json").read_text())
    assert {name: summary[name] for name in SHARED} == shared(
        refereed(folder, folder / "out/runs.csv")
    )


async def test_the_live_report_agrees(healthy_lab, open_log, either_database):
    steps, summary, verdict = healthy_lab
    report = await live_report(await open_log(), either_database, steps, summary)
    assert {name: report["total"][name] for name in SHARED} == shared(verdict)
    leaves = [row for row in report["rows"] if "/" in row["name"] and row["owed_gpu_hours"]]
    assert min(row["delivery"] for row in leaves) == verdict["delivery_worst_budget"]
    assert min(row["daily_delivery"] for row in leaves) == verdict["daily_delivery_worst_budget"]


async def test_live_and_simulated_agree_on_faults(folder, open_log, open_database, tmp_path):
    steps, _, summary = recorded(folder, with_faults=True)
    database = await open_database(tmp_path / "tenure.db")
    report = await live_report(await open_log(), database, steps, summary)
    names = ("availability", *SHARED)
    assert {name: getattr(summary, name) for name in names} == shared(report["total"], names)
    assert summary.availability < 1 and report["repairs"]["without_person"] > 0
    assert report["repairs"] == asdict(summary.repairs)
    for name in ("protection_declared_gpu_hours", "protection_used_gpu_hours"):
        assert report["total"][name] == pytest.approx(getattr(summary, name), abs=0.01)
    assert 0 < summary.protection_used_gpu_hours < summary.protection_declared_gpu_hours


async def test_live_and_simulated_agree_on_lost_work(tmp_path, open_log, either_database):
    write_lab(Lab(hosts=2, days=2, load=1.5), tmp_path)
    ways = cycle((KeepsWork.SIGNAL, KeepsWork.NEVER, KeepsWork.SUSPENDED))
    trace = [replace(row, keeps_work=next(ways)) for row in read_trace(tmp_path / "trace.csv")]
    cluster, recorder = read_cluster_file(tmp_path / "cluster.toml"), Recorder(ZERO)
    schedule = recorder.simulate(cluster, trace, replace(COSTS, dump_time=SECOND), ())
    summary = summarize(cluster, schedule, "tenure")
    last_end = max(seconds(job.ended) for job in schedule.jobs)
    whole = replace(summary, scored_from=0, scored_until=last_end + 1)
    report = await live_report(await open_log(), either_database, recorder.steps, whole)
    assert summary.suspensions and summary.gpu_hours.lost
    assert report["total"]["lost_gpu_hours"] == pytest.approx(summary.gpu_hours.lost, abs=0.01)
