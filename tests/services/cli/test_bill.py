"""A month's bill and its history on a live cluster, whose journal starts in February 2024."""

import csv
import json
import re
from datetime import UTC, datetime
from urllib.request import Request, urlopen

import pytest
from msgspec.structs import replace

from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, Verb
from tenure.schemas.config.pools import PoolConfig
from tenure.schemas.needs import Needs
from tenure.schemas.units import SECOND
from tests.support.live import LiveCluster, pretend_config
from tests.support.storage.journals import rechained, store_in_home
from tests.support.storage.script import CONFIG, Script, exits, submit

ZERO = datetime(2024, 2, 29, tzinfo=UTC).timestamp()
NEW_YORK = {"TZ": "EST5EDT,M3.2.0,M11.1.0"}  # Its March runs from hour 29 to hour 772.
FORMULA = "bo;=1+1"
TODAYS_PRICE = "[pools.default]\ngpu_hour_price = 3600\ncpu_hour_price = 360\n"


def priced(gpu_hour_price, config=CONFIG):
    pool = PoolConfig("default", gpu_hour_price=gpu_hour_price, cpu_hour_price=0.1)
    return replace(config, pools=(pool,))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    script = Script(None, priced(2.0), round(ZERO) * SECOND)
    script.at(0, submit(2), submit(1, "b", FORMULA, 0, needs=Needs(gpu_part=250)))
    script.at(90, submit(0, "b", needs=Needs(millicpus=2000)))
    script.at(100, exits(3))
    script.at(129, e.ConfigChanged(priced(3.0), "admin", "new contract"), exits(2))
    script.at(700, e.BudgetChanged(BudgetChange(Verb.MOVE, "a", to="c"), "admin"))
    script.at(800, exits(1), e.HostSilent("h"), e.RemovalRequested("h", "admin"))
    folder = tmp_path_factory.mktemp("lab")
    store_in_home(folder / "home", rechained(script.steps))
    config = pretend_config(budgets={"b": 3, "c": 1}) + TODAYS_PRICE
    with LiveCluster(folder, config, env=NEW_YORK) as cluster:
        (folder / "today.toml").write_text(config)
        cluster.tenure("apply", folder / "today.toml", "--yes", "--exact")
        yield cluster


def costs(report):
    return {row["name"]: row["cost"] for row in report["rows"]}


def test_a_month_is_local_and_has_the_prices_and_names_of_its_time(lab):
    march = lab.json("report", "2024-03")
    assert costs(march) == {"a": 2 * (100 * 2 + 571 * 3), "b": 50 + 2, "c": 2 * 72 * 3}
    assert (march["total"]["cost"], march["total"]["unallocated_cost"]) == (4310, 50)
    assert [(each["since"], each["gpu_hour_price"]) for each in march["prices"]] == [
        (ZERO + 29 * 3600, 2),
        (ZERO + 129 * 3600, 3),
    ]
    assert march["moves"] == [{"time": ZERO + 700 * 3600, "budget": "a", "to": "c"}]
    assert lab.json("report", "2024-03", "--budget", "b")["moves"] == []
    in_utc = json.loads(lab.tenure("report", "2024-03", "--json", env={"TZ": "UTC"}).stdout)
    assert costs(in_utc) == {"a": 2 * (105 * 2 + 571 * 3), "b": 52.5 + 2, "c": 2 * 68 * 3}
    months = (lab.json("report", f"2024-0{month}")["total"]["cost"] for month in (2, 3, 4))
    assert sum(months) == lab.json("report", "2024")["total"]["cost"]


def test_a_past_month_can_be_charged_at_todays_prices(lab):
    march = lab.client.report(since=ZERO + 29 * 3600, until=ZERO + 772 * 3600, current_prices=True)
    assert march.total.cost == 1511 * 3600 + 20 * 360
    assert [(each.since, each.gpu_hour_price) for each in march.prices] == [(march.since, 3600)]
    table = lab.tenure("report", "2024-03", "--current-prices").stdout
    assert re.search(r"cost +5,446,800.00: .*\nprices +today's", table)


def test_a_table_and_a_sheet_by_two_things(lab):
    done = lab.tenure("report", "2024-03", "--by", "user", "--by", "budget")
    assert re.search(r"cost +4,310.00: 4,308.00 for 1,511 GPU-hours and 2.00 for 20", done.stdout)
    assert re.search(r"\nada +c +144 .* 432.00\n", done.stdout)
    assert re.search(
        r"default +2024-03-05 04:00 EST +2024-04-01 00:00 EDT +3.00 +0.10", done.stdout
    )
    assert "a moved to c at 2024-03-29 00:00 EDT" in done.stderr

    text = lab.tenure("report", "2024-03", "--by", "budget,user", "--csv").stdout
    rows = list(csv.DictReader(text.splitlines()))
    assert [(row["budget"], row["user"], float(row["cost"])) for row in rows] == [
        ("a", "ada", 3826),
        ("b", "ada", 2),
        ("b", "bo;'=1+1", 50),
        ("c", "ada", 432),
        ("", "", 4310),
    ]
    assert rows[0]["since"] == "2024-03-01T00:00:00-05:00"
    (row,) = lab.client.report("2024", by=("pool", "user"), user=FORMULA).rows
    assert (row.pool, row.user, row.budget, row.cost) == ("default", FORMULA, None, 64.5)


def test_a_job_of_today_has_todays_price(lab):
    assert "3,600.00 a GPU-hour; 360.00 a CPU-hour" in lab.tenure("pools").stdout
    job = lab.client.submit(["true"], gpus=2, budget="b")
    followed = lab.client.decisions(job=job.id, follow=True, types="Place")
    assert [type(each.decision).__name__ for each in followed] == ["Place"]
    (run,) = lab.job(job.id)["runs"]
    cost = lab.json("report", "1h")["total"]["cost"]
    assert cost == pytest.approx(2 * (run["end"] - run["start"]), abs=1e-4) and cost > 0
    page = Request(f"{lab.url}/pages/metrics", headers={"Authorization": f"Bearer {lab.token}"})
    with urlopen(page) as response:
        assert f">{cost:,.2f}</td>" in response.read().decode()


def test_the_history_has_old_prices_and_old_settings(lab):
    lab.tenure("budget", "set", "b", "--weight", 5, "--max-gpus", 4)
    lab.tenure("budget", "set", "b", "--weight", 7, "--pool", "default")
    lab.tenure("budget", "set", "b", "--max-gpus", 6, "--purpose", "x", "--until", "1d")
    assert [each["was"] for each in lab.json("budget", "history", "b")] == [
        "no purpose, at most 4 GPUs",
        "",
        "weight 5 in pool default",
        "weight 3, no caps",
        "",
    ]
    assert (
        "pool default a price of 3.00 a GPU-hour and 0.10 a CPU-hour (new contract); "
        "was a price of 2.00 a GPU-hour and 0.10 a CPU-hour\n"
    ) in lab.tenure("budget", "history").stdout


def test_decisions_by_time_and_type(lab):
    def listed(*flags):
        return list(map(json.loads, lab.tenure("decisions", "--json", *flags).stdout.splitlines()))

    everything, since = listed(), "2024-03-03T23:00"  # hour 100
    later = [each for each in everything if each["time"] >= ZERO + 100 * 3600]
    assert later[0]["type"] == "end_run" and listed("--since", since)[: len(later)] == later
    kinds = listed("--since", since, "--type", "EndRun,configure", "--type", "change-budget")
    assert kinds == [x for x in later if x["type"] in ("end_run", "configure", "change_budget")]
    assert [each["type"] for each in listed("--job", 1, "--type", "place")] == ["place"]
    assert listed("--since", "2999-01-01") == []


def test_mistakes_are_named(lab):
    for words, arguments in {
        "Did you mean preempt?": ["decisions", "--type", "preempted"],
        "is not a time": ["decisions", "--since", "lately"],
        "by user twice": ["report", "--by", "user,user"],
        "Use one or two of": ["report", "--by", "budget,user,pool"],
        "cannot be by 'team'": ["report", "--by", "team"],
    }.items():
        assert words in lab.refusal(*arguments)
    for words, price in {"out of range": "-1", "plain number": '"$2"'}.items():
        (lab.folder / "bad.toml").write_text(f"[pools.default]\ngpu_hour_price = {price}\n")
        assert words in lab.refusal("apply", lab.folder / "bad.toml")
