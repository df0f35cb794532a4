"""Prometheus's own tool judges the metrics, the rules and the dashboard's queries.

    ./test tests/outside/real_promtool.py

It needs promtool on the PATH, or apt-get to fetch it with.
"""

import subprocess
from urllib.request import Request, urlopen

import yaml

from tests.support.live import LiveCluster, pretend_config
from tests.support.monitoring import DEPLOY, MONITORING, dashboard_queries

TIER = """
[pools.cloud]
spending_cap = 100
[[pools.cloud.tiers]]
name = "spot"
gpus = 8
max_hosts = 2
price = 1
provider = "local"
"""


def promtool(*arguments, text=""):
    command = [DEPLOY / "local/promtool", *arguments]
    done = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_accepts_a_live_clusters_metrics(tmp_path):
    with LiveCluster(tmp_path, pretend_config(budgets={'a \\"b\\"': 1}) + TIER) as cluster:
        cluster.tenure("run", "--gpus", "1", "--", "true")
        asking = Request(
            f"{cluster.url}/metrics", None, {"Authorization": f"Bearer {cluster.token}"}
        )
        with urlopen(asking) as response:
            text = response.read().decode()
    assert 'tenure_pool_spending_cap{pool="cloud"} 100.0' in text
    assert 'tenure_tier_hosts{pool="cloud",state="coming",tier="spot"} 0.0' in text
    promtool("check", "metrics", text=text)


def test_it_accepts_the_configuration_and_the_rules():
    assert "SUCCESS" in promtool("check", "config", "--syntax-only", MONITORING / "prometheus.yml")
    assert "SUCCESS" in promtool("check", "rules", MONITORING / "alerts.yml")


def test_each_alert_fires_when_it_should():
    assert "SUCCESS" in promtool("test", "rules", MONITORING / "alerts_test.yml")


def test_it_accepts_the_dashboards_queries(tmp_path):
    queries = (query.replace("$__rate_interval", "1m") for query in dashboard_queries())
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
    (file := tmp_path / "rules.yml").write_text(
        yaml.dump({"groups": [{"name": "a", "rules": rules}]})
    )
    assert "SUCCESS" in promtool("check", "rules", file)
