"""The report's route: load from agents' samples, and what it refuses."""

import time

import pytest

from tests.support.waiting import until


async def test_utilization_is_unmeasured_until_a_load_is_sampled(either_lab):
    async def utilization(**query):
        return (await admin.get("report", **query))["total"]["utilization"]

    admin = either_lab.admin
    for budget in ("vision", "language/eval"):
        await admin.submit(budget=budget)
    assert await utilization() is None
    runs = [{"job": n, "run": 1, "span": 1000 * n, "loads": [30 * n]} for n in (1, 2)]
    await admin.post("agent/h-1/usage", {"host": "h-1", "series": "a", "number": 1, "runs": runs})
    await until(utilization)
    assert await utilization(pool="default", user="admin") == 0.5
    assert await utilization(budget="language", by="user") == 0.6
    assert await utilization(user="nobody") is None


async def test_an_interval_is_aligned_and_a_period_is_cut_to_the_clusters_life(lab):
    report = await lab.admin.get("report", since=0, until=time.time() + 999, interval=7)
    assert report["since"] == report["series"]["times"][0] > time.time() - 3600
    assert report["until"] <= time.time() and report["series"]["interval"] == 8
    before = await lab.admin.get("report", since=5, until=9, interval=4000)
    assert before["total"]["occupancy"] is None and before["series"]["times"] == []


async def test_bad_queries_are_refused(lab, monkeypatch):
    now = time.time()
    monkeypatch.setattr(lab.backend.follower, "now", lambda: round(now + 500 * 86400) * 1000)
    for status, words, query in (
        (400, "not before", {"since": 9, "until": 5}),
        (400, "not a Unix time", {"since": "nan"}),
        (400, "not a Unix time", {"until": -1}),
        (400, "at most 400 days", {"since": 0}),
        (400, "Use 720 seconds or more", {"interval": 0}),
        (400, "`interval`", {"interval": "inf"}),
        (400, "by", {"by": "host"}),
        (400, "NUL", {"budget": "a\0"}),
        (400, "not a name", {"user": ""}),
        (404, "no budget", {"budget": "lang"}),
        (404, "no pool", {"pool": "h100"}),
    ):
        assert words in await lab.admin.refusal(status, "GET", "report", **query)


async def test_the_series_of_a_standing_ends_at_the_present_one(either_lab):
    admin = either_lab.admin
    await admin.submit(budget="vision", gpus=6)
    (now,) = (each for each in await admin.get("budgets") if each["name"] == "vision")
    (series,) = (await admin.get("report", budget="vision", interval=1))["series"]["budgets"]
    assert [series["standing"][-1], now["standing"]] == pytest.approx([1.5, 1.5], abs=0.01)
