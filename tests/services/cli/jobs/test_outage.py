"""What waits, follows and submissions do while the cluster is down, and after."""

import json
import re

from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import PATIENCE_SECONDS, wait_until


def test_waits_and_follows_ride_through_a_restart_on_another_port(tmp_path):
    line = "echo before; until [ -e go ]; do sleep 0.1; done; echo after"
    with LiveCluster(tmp_path, pretend_config()) as cluster:
        run = cluster.spawn("run", "--", "sh", "-c", line)
        run.await_line("before")
        logs, decisions = cluster.spawn("logs", "-f", 1), cluster.spawn("decisions", "-f", "--json")
        logs.await_line("before")
        decisions.await_line('{"type":"place"')
        cluster.kill()
        [key] = re.findall(r"tenure up.*--key=(\w+)", cluster.refusal("submit", "--", "true"))
        wait_until(lambda: "Still trying" in run.output, "a word about the outage")
        (tmp_path / "go").touch()
        cluster.start("--port", 0, wait=False)
        wait = cluster.spawn("wait", 1, "--timeout", PATIENCE_SECONDS)

        assert [each.process.wait(PATIENCE_SECONDS) for each in (run, logs, wait)] == [0, 0, 0]
        for each in (run, logs):
            assert re.findall("(?m)^(before|after)$", each.output) == ["before", "after"]
        decisions.await_line('{"type":"finish"')
        seen = [json.loads(row) for row in decisions.output.splitlines() if row.startswith("{")]
        assert seen == cluster.decisions()[: len(seen)]
        assert [cluster.submit(f"--key={key}", "--", "true") for _ in range(2)] == [2, 2]
