"""Reads /metrics, and finds the queries in the alert rules and the dashboard."""

import json
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

DEPLOY = Path(__file__).parents[2] / "deploy"
MONITORING = DEPLOY / "monitoring"


async def scrape(caller):
    """Each sample's value, by its name and then its labels' values in the order of their names."""
    headers = {"Authorization": f"Bearer {caller.secret}"}
    async with caller.session.get(f"{caller.url}/metrics", headers=headers) as response:
        assert response.status == 200
        families = text_string_to_metric_families(await response.text())
    samples = (sample for family in families for sample in family.samples)
    return {(s.name, *(value for _, value in sorted(s.labels.items()))): s.value for s in samples}


def alerts():
    return yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]


def dashboard_queries():
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]
