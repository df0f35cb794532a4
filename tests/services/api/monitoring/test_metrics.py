import re

import yaml

from tenure.schemas.http.people import Role
from tests.docs.manual import PAGES
from tests.support.api import Caller
from tests.support.monitoring import MONITORING, alerts, dashboard_queries, scrape


async def test_they_follow_a_preemption_and_its_promise(lab):
    await lab.admin.submit(gpus=8, budget="vision", min_runtime=0)
    for _ in range(2):
        await lab.admin.submit(gpus=8, budget="language/eval")
    await lab.admin.submit(budget="vision", hold=True)
    before = await scrape(lab.admin)
    assert before["tenure_gpus_held", "default"] == before["tenure_gpus_healthy", "default"] == 8
    assert before["tenure_preemptions_total", "job"] == 1
    assert (
        sum(before["tenure_jobs_queued", c, "default", "gpu"] for c in ("budgeted", "reserved"))
        == 2
    )
    assert before["tenure_budget_jobs_waiting", "vision"] == 1
    assert before["tenure_budget_share", "language/eval", "default", "gpu"] == 0.25

    await lab.admin.end_run(1, ending="stopped")
    await lab.admin.post("hosts/h-1/drain")
    after = await scrape(lab.admin)
    assert after["tenure_promises_total", "kept"] == after["tenure_runs_total", "preempted"] == 1
    assert after["tenure_budget_held", "language", "default", "gpu"] == 8
    assert after["tenure_hosts", "default", "draining"] == 1
    assert (after["tenure_gpus_ready", "default"], after["tenure_gpus", "default"]) == (0, 8)


async def test_any_person_may_read_them_and_nobody_else(lab):
    assert await scrape(await lab.caller("prometheus", Role.AUDITOR))
    assert (await Caller(lab.session, lab.url, None).send("GET", "/metrics"))[0] == 401
    assert (await (await lab.caller("h-1", Role.AGENT)).send("GET", "/metrics"))[0] == 403


async def test_no_job_user_host_or_stray_path_makes_a_series(lab):
    async def series_after(number):
        user = await lab.caller(f"user{number}", Role.RESEARCHER, "vision")
        job = await user.submit(name=f"name{number}")
        await lab.admin.join(f"h-{number}")
        await user.get(f"jobs/{job['id']}")
        await user.send("GET", f"/stray/{number}")
        await user.send("PUT", f"/v1/jobs/{number}")
        await scrape(user)
        return (await scrape(user)).keys()

    assert await series_after(2) == await series_after(3)


async def test_the_rules_the_dashboard_and_the_manual_name_only_metrics_that_exist(lab):
    await lab.admin.get("hosts")
    families = list(lab.server.monitoring.metrics.collect())  # Some have no sample without a tier.
    names = {key[0] for key in await scrape(lab.admin)} | {family.name for family in families}
    assert all(name.startswith("tenure_") for name in names)
    queries = [*dashboard_queries(), *(rule["expr"] for rule in alerts())]
    manual = PAGES["reference.md"].section("Metrics")
    named = set(re.findall(r"tenure_\w+", " ".join([*queries, manual])))
    assert len(named) > 20
    assert not {name for name in named if name not in names and f"{name}_bucket" not in names}


def test_every_alert_has_a_case_in_which_it_fires():
    cases = yaml.safe_load((MONITORING / "alerts_test.yml").read_text())["tests"]
    firing = {t["alertname"] for case in cases for t in case["alert_rule_test"] if t["exp_alerts"]}
    assert firing == {rule["alert"] for rule in alerts()}
