"""What the commands show of a cluster with several pools, and seeding it."""

import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.events import UsageSeeded
from tenure.schemas.http.budgets import MAX_SEEDED_HOURS, MAX_SEEDED_USES
from tenure.schemas.limits import MAX_EVENT_BYTES, MAX_TEXT_LENGTH
from tenure.schemas.usage import PastUse
from tenure.services.api.budgets.routes import MAX_GPU_SECONDS
from tenure.streams.events import encode_event
from tests.support.live import LiveCluster

CONFIG = """
[[hosts]]
name = "h100"
pool = "new"
gpus = 6
labels = ["rack=r1"]
devices = [{ name = "fpga", count = 2 }]

[[hosts]]
name = "a100"
pool = "old"
gpus = 2

[[hosts]]
name = "cpu"
pool = "cpu"
gpus = 0
cpus = 10

[budgets]
language = 1
vision = 1

[queues.vision]
order = "age"
max_gpus = 4
max_gpu_hours = 100

[pools.old]
weights = { vision = 3 }
"""
HEADER = "budget,user,hours_ago,gpu_hours\n"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LiveCluster(tmp_path_factory.mktemp("pools"), CONFIG) as cluster:
        submit, sleep = cluster.client.submit, ["sleep", "1000"]
        submit(sleep, budget="vision", gpus=0.25, devices=["fpga"], pools=["new"])
        submit(sleep, budget="vision", gpus=2, pools=["old"])
        submit(sleep, budget="vision", gpus=2, pools=["new"])  # Its cap keeps it waiting.
        submit(sleep, budget="language", cpus=4, pools=["cpu"])
        yield cluster


def by_name(cluster, *command):
    return {each["name"]: each for each in cluster.json(*command)}


def row(table, first):
    return " ".join(next(line for line in table.splitlines() if line.startswith(first)).split())


def test_hosts(cluster):
    table = cluster.tenure("hosts").stdout
    assert row(table, "h100-1").startswith("h100-1 ready new 6 5 0:25% - 256 2T fpga:1/2 rack=r1")
    assert list(by_name(cluster, "hosts", "--pool", "old")) == ["a100-1"]


def test_pools(cluster):
    pools = by_name(cluster, "pools")
    keys = "gpus", "gpus_held", "jobs_running", "jobs_queued"
    figures = {name: tuple(pool[key] for key in keys) for name, pool in pools.items()}
    assert figures == {"cpu": (0, 0, 1, 0), "new": (6, 0.25, 1, 1), "old": (2, 2, 1, 0)}
    assert row(cluster.tenure("pools").stdout, "cpu") == "cpu 1/1 0/0 4/10 1 0 8h 5m"


def test_budgets_are_summed_over_the_pools_or_of_one(cluster):
    def figures(pool):
        view = cluster.client.budgets(pool)[1]
        return view.share, view.gpus_held, view.jobs_running, view.jobs_queued

    assert figures(None) == ((0.5 * 6 + 0.75 * 2) / 8, 2.25, 2, 1)
    assert figures("old") == (0.75, 2, 1, 0)
    assert "age 2.25/4 GPUs, 0.0/100 GPU-hours" in row(cluster.tenure("budgets").stdout, "vision")
    language = by_name(cluster, "budgets", "--pool", "cpu")["language"]
    assert (language["unit"], language["gpus_held"]) == ("cpu", 4)
    assert "there is no pool 'olf'. Use one of" in cluster.refusal("budgets", "--pool", "olf")


def test_seeding_counts_each_use_once_even_after_a_part_was_seeded(cluster):
    users = [f"user{number}" for number in range(MAX_SEEDED_USES + 1)]
    rows = "".join(f"language,{user},{hours},0.5\n" for user in users for hours in (0, 5, 5))
    (cluster.folder / "usage.csv").write_text(HEADER + rows)
    cluster.client.seed([PastUse("language", "user0", (1800, 0, 0, 0, 0, 3600))], "new")

    done = cluster.tenure("seed", "usage.csv", "--pool", "new")
    assert "8 users in 1 budget" in done.stdout and "user0 in language" in done.stderr
    assert cluster.json("seed", "usage.csv", "--pool", "new")["seeded"] == []
    assert by_name(cluster, "budgets")["language"]["used_gpu_seconds"] == len(users) * 5400
    cluster.tenure("audit", "verify")


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ("vision,ada,0,1\n", [], "several pools have GPUs. Name the pool to seed: new, old"),
        ("vision,ada,0,1\n", ["--pool", "x"], "there is no pool 'x'"),
        ("vision,ada,0,1\nspeech,bo,0,1\n", ["--pool", "old"], "'speech'. Use the leaves"),
        ("vision,ada,0,-1\n", ["--pool", "old"], "line 2"),
    ],
)
def test_a_bad_seed_is_refused(cluster, rows, flags, message):
    (cluster.folder / "bad.csv").write_text(HEADER + rows)
    assert message in cluster.refusal("seed", "bad.csv", *flags)


@pytest.mark.parametrize(
    ("uses", "message"),
    [
        ([PastUse("vision", "ada", (1,))] * 2, "twice"),
        ([PastUse("vision", "ada", (-1,))], "out of range"),
        ([PastUse("vision", "", (1,))], "not a name"),
        ([PastUse("speech", "ada", (1,))], "speech"),
    ],
)
def test_the_api_checks_a_seed_too(cluster, uses, message):
    with pytest.raises(BadInput, match=message):
        cluster.client.seed(uses, "old")


def test_the_largest_seed_fits_an_event():
    name = "\N{GRINNING FACE}" * MAX_TEXT_LENGTH
    use = PastUse(name, name, (MAX_GPU_SECONDS,) * MAX_SEEDED_HOURS)
    assert len(encode_event(UsageSeeded(name, (use,) * MAX_SEEDED_USES, name))) < MAX_EVENT_BYTES
