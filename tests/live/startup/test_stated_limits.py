"""A cluster at the limits that the reference states, with the longest names."""

import random
from contextlib import closing

import pytest

from tenure.schemas.limits import MAX_BUDGETS, MAX_TEXT_LENGTH
from tenure.services.api.budgets.changes import MAX_PEOPLE_AT_ONCE
from tests.support.live import LiveCluster

HOSTS = '[[hosts]]\nname = "h"\ngpus = 8\n'
WIDE_LETTERS = [chr(code) for code in range(0x20000, 0x2A000)]  # Each takes four bytes.


def longest_names(count):
    return ["".join(random.choices(WIDE_LETTERS, k=MAX_TEXT_LENGTH)) for _ in range(count)]


def config_of(budgets, weight):
    weights = (f'"{name}" = {weight}\n' for name in budgets)
    purposes = (f'[queues."{name}"]\npurpose = "{name[::-1]}"\n' for name in budgets)
    return f"{HOSTS}[budgets]\n{''.join(weights)}{''.join(purposes)}"


@pytest.fixture(params=["embedded", "kafka"])
def servers(request):
    if request.param == "embedded":
        return {}
    kafka = request.getfixturevalue("kafka")
    return {
        "TENURE_KAFKA": kafka.bootstrap,
        "TENURE_KAFKA_PREFIX": kafka.prefix,
        "TENURE_KAFKA_TIMEOUT": "60s",
        "TENURE_DATABASE": request.getfixturevalue("postgres"),
    }


def test_the_most_budgets_and_the_largest_import_of_people_work(tmp_path, servers):
    budgets, people = longest_names(MAX_BUDGETS), longest_names(MAX_PEOPLE_AT_ONCE)
    with closing(LiveCluster(tmp_path, config_of(budgets, 1), env=servers)) as cluster:
        cluster.start()
        # A manager's change is kept, so the event holds both the file and the result.
        cluster.tenure("budget", "set", budgets[0], "--max-gpus", 4)
        cluster.config_file.write_text(config_of(budgets, 2))
        cluster.tenure("apply", "--yes", cluster.config_file)
        rows = (f"{name},{budget}\n" for name, budget in zip(people, budgets, strict=False))
        (tmp_path / "people.csv").write_text("user,budgets\n" + "".join(rows))
        cluster.tenure("people", "import", "people.csv")
        cluster.tenure("run", "--budget", budgets[0], "--gpus", 1, "--", "true")

        kinds = [decision["type"] for decision in cluster.decisions()]
        assert (kinds.count("configure"), kinds.count("set_people")) == (2, 1)
        cluster.kill()
        cluster.start()
        weights = {budget["name"]: budget["weight"] for budget in cluster.json("budgets")}
        assert weights == dict.fromkeys(budgets, 2)
        assert len(cluster.json("people", "list")) == len(people)
        cluster.tenure("audit", "verify")
