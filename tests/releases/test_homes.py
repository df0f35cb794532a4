"""The home that each release wrote opens, answers as it did, runs jobs and passes an audit."""

import json
import tarfile
import time
from pathlib import Path

import pytest

from tenure import Client
from tenure.schemas.errors import TenureError
from tests.support.other_releases import ahead_by

HOMES = sorted(Path(__file__).with_name("homes").iterdir())
HOUR, YEAR = 3600, 365 * 86400
WORDS = {"reason", "warning"}  # They may change from one release to the next.


@pytest.fixture(params=HOMES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def answers(release):
    return json.loads((release / "answers.json").read_text())


@pytest.fixture
def opened(release, answers, new_cluster):
    """On a clock that is set from the home's last day, since output and keys expire."""

    def start(seconds_later):
        cluster = new_cluster("", wrapper=ahead_by(answers["time"] + seconds_later - time.time()))
        with tarfile.open(release / "home.tar.gz") as archive:
            archive.extraction_filter = lambda member, _: member  # The default refuses a FIFO.
            archive.extractall(cluster.folder)
        return cluster.start("--port", 0)

    return start


def as_recorded(found, recorded):
    """What was found, with any later fields left out, and with the record's words."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {
            key: value if key in WORDS else as_recorded(found.get(key, "is missing"), value)
            for key, value in recorded.items()
        }
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return list(map(as_recorded, found, recorded))
    return found


def check_the_past(cluster, answers):
    for job in answers["jobs"]:
        assert as_recorded(cluster.job(job["id"]), job) == job
    decisions = answers["decisions"]
    assert as_recorded(cluster.decisions()[: len(decisions)], decisions) == decisions
    lasting = "name", "weight", "share", "purpose"
    terms = [{key: budget[key] for key in lasting} for budget in answers["budgets"]]
    assert as_recorded(cluster.json("budgets"), terms) == terms
    assert {host["name"]: host["state"] for host in cluster.json("hosts")} == answers["hosts"]
    with pytest.raises(TenureError, match="token"):
        Client(cluster.url, answers["revoked"]).jobs()


def carry_on(cluster, answers, seconds_later):
    """Its unfinished jobs end, each in one run, and a new one runs under an old token."""
    held = answers["held"]
    assert cluster.job(held)["held"]
    cluster.tenure("release", held)
    for job, output in (answers["unfinished"] | {held: "remembered\n"}).items():
        assert len(cluster.await_state(job, "succeeded")["runs"]) == 1
        assert cluster.tenure("logs", job).stdout == output
    ada = {"TENURE_TOKEN": answers["tokens"]["ada"]}
    assert cluster.tenure("run", "--gpus", 8, "--", "echo", "new", env=ada).stdout == "new\n"
    new = cluster.job(held + 1)
    assert (new["user"], new["budget"]) == ("ada", "language/eval")
    assert new["submitted"] - answers["time"] == pytest.approx(seconds_later, abs=HOUR / 2)
    cluster.tenure("audit", "verify", "--head", answers["head"])


def test_an_hour_later(opened, answers):
    cluster = opened(HOUR)
    check_the_past(cluster, answers)
    assert {job: cluster.tenure("logs", job).stdout for job in answers["logs"]} == answers["logs"]
    used = {budget["name"]: budget["used_gpu_seconds"] for budget in cluster.json("budgets")}
    for budget in answers["budgets"]:
        if not budget["jobs_running"]:
            assert used[budget["name"]] == pytest.approx(budget["used_gpu_seconds"], rel=0.01)
    carry_on(cluster, answers, HOUR)


def test_ten_years_later(opened, answers):
    cluster = opened(10 * YEAR)
    check_the_past(cluster, answers)
    carry_on(cluster, answers, 10 * YEAR)


def test_its_backup_is_restored(release, answers, new_cluster):
    cluster = new_cluster()
    with tarfile.open(release / "home.tar.gz") as archive:
        (cluster.folder / "backup.avro").write_bytes(archive.extractfile("backup.avro").read())
    restored = cluster.json("audit", "import", "backup.avro", "--head", answers["head"])
    assert restored["store"] and restored["head"] == answers["head"]


def test_a_price_leaves_its_past_as_it_was(opened, answers):
    cluster = opened(HOUR)
    until = answers["time"]

    def past():
        return cluster.json("report", "--until", until, "--by", "user,pool")

    before, held = past(), 0
    for job in map(cluster.client.job, range(1, answers["held"] + 1)):
        lengths = (min(run.end or until, until) - run.start for run in job.runs)
        held += job.gpus * sum(max(0, length) for length in lengths)
    assert before["total"]["held_gpu_hours"] == pytest.approx(held / HOUR, abs=1e-4) and held
    file = cluster.folder / "priced.toml"
    file.write_text(
        f"{cluster.client.configuration().lasting}\n[pools.default]\ngpu_hour_price = 9"
    )
    cluster.tenure("apply", file, "--yes")
    cluster.tenure("run", "--gpus", 1, "--budget", "vision", "--", "true")
    assert past() == before and cluster.json("report")["total"]["cost"] > 0
