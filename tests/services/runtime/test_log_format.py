import json
import logging

import pytest

from tenure.services.runtime.log_format import JsonFormatter, PlainFormatter
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until


def entries(service):
    return [json.loads(line) for line in service.output.splitlines() if line.startswith("{")]


def test_lines_name_the_job_host_and_step_and_hold_no_secret(tmp_path):
    env = {"TENURE_LOG_FORMAT": "json", "TENURE_LOG_LEVEL": "debug"}
    with LiveCluster(tmp_path, pretend_config(), env=env) as cluster:
        cluster.tenure("run", "--gpus", "1", "--", "echo", "hush", env={"KEY": "hush"})
        cluster.client.drain("h-1")
        cluster.stop()
        lines = entries(cluster.up)
        assert any(each.get("job") == 1 and each.get("host") == "h-1" for each in lines)
        assert any(each["message"].startswith("drain h-1") and each["step"] for each in lines)
        assert "hush" not in cluster.up.output and cluster.token not in cluster.up.output


def test_serve_writes_json_unless_told_otherwise(tmp_path):
    cluster = LiveCluster(tmp_path)
    try:
        refusal = cluster.refusal("serve", "decision", env={"TENURE_LOG_FORMAT": "xml"})
        assert refusal == "error: TENURE_LOG_FORMAT is 'xml'. Use one of: plain, json.\n"
        service = cluster.spawn("serve", "decision")
        assert wait_until(lambda: entries(service))[0]["step"] == 1
    finally:
        cluster.close()


@pytest.mark.parametrize("form", [JsonFormatter, PlainFormatter])
def test_what_a_library_quotes_is_left_out(form):
    error = ValueError("INSERT failed with {'KEY': 'hush'}")
    text = f"tenure_{'hush' * 11} at postgresql://lab:hush@db/x\nforged \x1b[2J"
    record = logging.makeLogRecord(
        {"msg": text, "levelname": "ERROR", "exc_info": (0, error, None)}
    )
    line = form().format(record)
    assert "ValueError" in line and "***@db/x" in line
    assert not any(each in line for each in ("hush", "\nforged", "\x1b"))
