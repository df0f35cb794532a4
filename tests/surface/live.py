"""What only a running cluster shows: its metrics, its reports as CSV, and its variables."""

import re
from inspect import getsource
from urllib.request import ProxyHandler, Request, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tenure.streams.kafka import settings
from tests.docs.manual import PAGES, ROOT, quoted
from tests.support.live import pretend_config

CONFIG = (
    pretend_config(hosts=2)
    + """
[pools.cloud]
spending_cap = 1
tiers = [{ name = "spot", gpus = 8, max_hosts = 0, provider = "local" }]
"""
)
OPEN_LABELS = {"pool", "budget", "tier", "route", "status", "le"}  # Others have a few fixed values.


def http(cluster, path, body=None):
    request = Request(cluster.url + path, body, {"Authorization": f"Bearer {cluster.token}"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return response.read().decode()


def describe_metrics(cluster):
    for family in text_string_to_metric_families(http(cluster, "/metrics")):
        name = family.name + ("_total" if family.type == "counter" else "")
        labels = {pair for sample in family.samples for pair in sample.labels.items()}
        assert family.samples, f"Set the cluster up so that {name} has a value."
        by = ", ".join(sorted({label for label, _ in labels} - {"le"}))
        yield f"{name} is a {family.type}{by and f' by {by}'}"
        fixed = sorted(pair for pair in labels if pair[0] not in OPEN_LABELS)
        yield from (f"{name}: {label} may be {value}" for label, value in fixed)


def describe_sheets(cluster):
    for command in ("report --csv", "report --csv --interval 1h"):
        headings = cluster.tenure(*command.split()).stdout.splitlines()[0].split(",")
        yield from (f"tenure {command} has the column {heading}" for heading in headings)


def describe_variables(cluster):
    """A variable is public if the reference names it."""
    text = PAGES["reference.md"].section("Variables")
    named = {name for name in quoted(text) if re.fullmatch(r"RANK|[A-Z]+(_[A-Z0-9]+)+", name)}
    seen = _seen_by_a_job(cluster)
    for_torchrun = {name for name in seen if name.startswith("PET_")}
    yield from (f"a job sees {name}" for name in sorted(named & seen | for_torchrun))
    yield from (f"the source names {name}" for name in sorted(named & _in_the_source()))


def _seen_by_a_job(cluster):
    terms = {"gpus": 1, "array": "0", "per_gpu": True, "name": "env", "environment": {}}
    job = cluster.client.submit(["env"], **terms)
    assert job.wait().state == "succeeded"
    return {line.partition("=")[0] for line in job.output().splitlines()}


def _in_the_source():
    paths = (
        path for top in ("schemas", "streams", "services") for path in ROOT.glob(f"{top}/**/*.py")
    )
    found = {
        text for path in paths for text in re.findall(r'"([A-Z][A-Z0-9_]+)"', path.read_text())
    }
    kafkas = re.findall(r'"([A-Z_]+)"', getsource(settings))
    return found | {settings.VARIABLE + ending for ending in kafkas}
