"""Starting, stopping and starting again."""

import os
import pwd
import signal
import socket
import sqlite3
import stat
from contextlib import closing
from urllib.parse import urlsplit

import psutil

from tenure.schemas.config.cluster import JobSettings
from tenure.services.runtime.listener import DEFAULT_PORTS
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import PATIENCE_SECONDS, wait_until

ACCOUNT = pwd.getpwuid(os.geteuid()).pw_name


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def admin_events(cluster):
    with closing(sqlite3.connect(cluster.home / "log.db")) as log:
        return len(log.execute("SELECT 1 FROM records WHERE topic = 'tenure.admin'").fetchall())


def shares(cluster):
    return {budget["name"]: budget["share"] for budget in cluster.json("budgets")}


def test_with_no_configuration_this_machine_runs_a_job_and_the_home_is_private(tmp_path):
    with LiveCluster(tmp_path, shared_account=False) as cluster:
        done = cluster.tenure("run", "--", "sh", "-c", "echo hello; exit 3", check=False)
        assert (done.stdout, done.returncode) == ("hello\n", 3)
        assert cluster.job(1)["user"] == ACCOUNT
        assert [host["state"] for host in cluster.json("hosts")] == ["ready"]
        assert mode(cluster.home) == 0o700
        assert [path.name for path in cluster.home.iterdir() if mode(path) & 0o077] == []


def test_a_stop_leaves_jobs_running_and_the_next_start_is_the_same_cluster(new_cluster):
    cluster = new_cluster(pretend_config()).start()
    address, token = cluster.url, cluster.token
    job = cluster.submit("--gpus", "1", "--", "sh", "-c", "echo $$; exec sleep 1000")
    process = psutil.Process(int(wait_until(lambda: cluster.tenure("logs", job).stdout)))

    message = cluster.refusal("up")
    assert f"already running in {cluster.home} (process {cluster.up.process.pid})" in message
    assert "TENURE_HOME" in message

    for how in (signal.SIGINT, signal.SIGTERM):
        os.killpg(cluster.up.process.pid, how)  # as a terminal does: to the whole group
        assert cluster.up.process.wait(PATIENCE_SECONDS) == 0
        assert "Running jobs go on" in cluster.up.output
        assert "Traceback" not in cluster.up.output
        cluster.start()  # so neither the job nor its supervisor holds the lock or the port
        assert (cluster.url, cluster.token) == (address, token)
        assert process.status() != psutil.STATUS_ZOMBIE

    assert admin_events(cluster) == 2  # the configuration and the first token, each once
    cluster.tenure("cancel", job)
    assert len(cluster.await_state(job, "cancelled")["runs"]) == 1


def test_a_changed_file_waits_for_apply_and_a_refusal_changes_nothing(new_cluster):
    cluster = new_cluster(pretend_config(budgets={"a": 1, "b": 1})).start()
    job = cluster.submit("--budget", "b", "--gpus", "1", "--", "sleep", "1000")
    cluster.stop()

    cluster.config_file.write_text(pretend_config(budgets={"a": 1}))
    cluster.start()
    assert f"tenure apply {cluster.config_file}" in cluster.up.output
    assert f"job {job} is in it" in cluster.refusal("apply", cluster.config_file, "--yes")
    assert shares(cluster) == {"a": 0.5, "b": 0.5}

    cluster.config_file.write_text(pretend_config(budgets={"a": 1, "b": 3}))
    cluster.tenure("apply", cluster.config_file, "--yes")
    assert shares(cluster) == {"a": 0.25, "b": 0.75}
    assert cluster.job(job)["state"] == "running"


def test_with_no_flags_the_budgets_stay_and_this_machine_replaces_pretend_hosts(new_cluster):
    cluster = new_cluster(pretend_config(budgets={"a": 1, "b": 3})).start()
    cluster.stop()
    cluster.flags.clear()
    cluster.start()
    assert shares(cluster) == {"a": 0.25, "b": 0.75}
    states = {host["name"]: host["state"] for host in cluster.json("hosts")}
    assert states.pop("h-1") == "lost"
    assert list(states.values()) == ["ready"]
    cluster.tenure("run", "--", "true")


def test_homes_run_side_by_side_and_one_whose_port_was_taken_moves(new_cluster):
    first, second = (new_cluster(pretend_config()).start(wait=False) for _ in range(2))
    for cluster in (first, second):
        cluster.up.await_line()
        assert cluster.submit("--", "true") == 1

    port = urlsplit(first.url).port
    first.stop()
    with socket.create_server(("127.0.0.1", port)):
        first.start()
    assert f"last port, {port}, is in use" in first.up.output
    first.tenure("wait", 1)


def test_a_service_that_fails_takes_the_command_down(new_cluster):
    cluster = new_cluster(pretend_config()).start()
    with closing(sqlite3.connect(cluster.home / "log.db", timeout=PATIENCE_SECONDS)) as log, log:
        log.execute(
            "INSERT INTO records SELECT topic, max(offset) + 1, x'00', x'00' FROM records "
            "WHERE topic = 'tenure.journal'"
        )
    assert cluster.up.process.wait(PATIENCE_SECONDS) == 1
    assert "error: step" in cluster.up.output
    assert "Traceback" not in cluster.up.output


def test_it_says_when_the_files_hosts_are_left_out(new_cluster):
    cluster = new_cluster()
    cluster.config_file.write_text(pretend_config())
    cluster.start("--config", cluster.config_file)
    assert "left out. To run them, add --pretend" in cluster.up.output


def test_the_default_ports_are_below_those_of_runs():
    assert DEFAULT_PORTS.stop <= JobSettings().first_port
