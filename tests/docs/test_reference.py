"""The reference names all that exists, and nothing else."""

import re
from typing import get_args

import pytest

import tenure
from tenure import Client, Job
from tenure.schemas import decisions
from tenure.schemas.assignment import AssignedRun, Launch
from tenure.schemas.config.reading import read_cluster_file
from tenure.schemas.errors import BadInput
from tenure.schemas.formats import OLDEST_PROTOCOL, PROTOCOL, Format
from tenure.schemas.jobs import Command
from tenure.services.agent.runs.variables import for_run
from tenure.services.api.app import openapi
from tenure.streams.topics import BUDGETS_TOPIC, DECISIONS_JSON, Topic
from tests.docs.manual import PAGES, first_column, quoted
from tests.docs.parsers import PARSERS, runs_alone, subcommands

REFERENCE = PAGES["reference.md"]
TABLES = re.findall(r"(?m)^### `(\[.*\])`", REFERENCE.section("cluster.toml"))


def test_the_variables_that_describe_a_run():
    run, launch = AssignedRun(1, 1, (), ("h",), 0, 0), Launch("ada", Command(("true",), "/"), None)
    listed = first_column(REFERENCE.section("What a job sees"))
    assert for_run(run, launch, "h", "tag").keys() <= listed


def test_the_commands():
    commands = {
        f"{word} {each}".strip()
        for word, parser in PARSERS.items()
        for each in [*subcommands(parser), *([""] if runs_alone(parser) else [])]
    }
    assert first_column(REFERENCE.section("Commands")) == commands


@pytest.fixture
def keys_under(tmp_path):
    """The reader lists a table's keys when it meets an unknown one."""

    def keys(heading):
        file = tmp_path / "cluster.toml"
        file.write_text(f"{heading.replace('BUDGET', 'default')}\nunknown = 1\n")
        with pytest.raises(BadInput) as refusal:
            read_cluster_file(file)
        return set(re.search(r"The keys are (.*)\.", str(refusal.value))[1].split(", "))

    return keys


def test_the_tables_of_the_configuration(keys_under):
    assert {re.search(r"\w+", table)[0] for table in TABLES} == keys_under("")


@pytest.mark.parametrize("table", [table for table in TABLES if table != "[budgets]"])
def test_the_keys_of_the_configuration(keys_under, table):
    named_elsewhere = {
        "[pools.NAME]": {"tiers"},
        "[[pools.NAME.tiers]]": keys_under("[[hosts]]") - {"name"},
    }.get(table, set())
    assert first_column(REFERENCE.section(f"`{table}`")) == keys_under(table) - named_elsewhere


async def test_the_routes():
    paths = (await openapi.fn())["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    named = {name.replace(" ", " /v1") for name in first_column(REFERENCE.section("Routes"))}
    assert named - {"/v1"} == routes - {"GET /healthz"}


def test_the_formats_and_their_versions():
    section = REFERENCE.section("Formats")
    rows = re.findall(r"(?m)^\| ([^|]+) \| (\d+) \|", section)
    stored = {each.label.lower(): each.version for each in Format}
    assert {name.lower(): int(n) for name, n in rows} == stored | {"agents' protocol": PROTOCOL}
    assert f"The API serves {OLDEST_PROTOCOL} and later" in section


def test_the_topics():
    named = first_column(REFERENCE.section("Topics"))
    assert {name for name in named if name.startswith("tenure.")} == {
        *Topic,
        DECISIONS_JSON,
        BUDGETS_TOPIC,
    }


def test_each_kind_of_decision_with_its_fields():
    rows = re.findall(r"(?m)^\| `(\w+)` \| `(\w+)` \|(.*?)\|", REFERENCE.section("Decisions"))
    assert {name: (tag, set(quoted(cell))) for name, tag, cell in rows} == {
        kind.__name__: (kind.__struct_config__.tag, {*kind.__struct_fields__} - {"why", "reason"})
        for kind in get_args(decisions.Decision)
    }


def test_the_python_names():
    calls = {name for name in (*dir(Client), *dir(Job)) if not name.startswith("_")}
    assert {*tenure.__all__, *calls} - set(quoted(REFERENCE.section("Python"))) == set()
