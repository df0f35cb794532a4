"""Failing hosts are drained and repaired automatically.

A pretend host's check fails while a file with the host's name exists.
"""

import json
import socket

from tests.support.live import pretend_config
from tests.support.waiting import wait_until

CHECK = "test ! -e $TENURE_HOST || { cat $TENURE_HOST; exit 1; }"
GOOD_REPAIR = "echo mend >> repairs; rm $TENURE_HOST"
USELESS_REPAIR = "echo in vain >> repairs"


def health(*repairs, check=CHECK):
    checks, repairs = json.dumps([check]), json.dumps(repairs)
    return f"[health]\ninterval = 0.05\nchecks = {checks}\nrepairs = {repairs}\n"


def break_host(cluster, host, message="the fabric is down"):
    (cluster.folder / "new").write_text(message)
    (cluster.folder / "new").rename(cluster.folder / host)


def await_host(cluster, state):
    def reached():
        (host,) = cluster.client.hosts()
        return host if host.state == state else None

    return wait_until(reached, f"the host to be {state}")


def await_runs(cluster, job, count):
    wait_until(lambda: len(cluster.client.job(job).runs) == count, f"run {count} of job {job}")
    return cluster.client.job(job).runs


def repairs(cluster):
    file = cluster.folder / "repairs"
    return file.read_text().splitlines() if file.exists() else []


def test_a_failing_check_leads_to_drain_requeue_repair_and_return(new_cluster):
    cluster = new_cluster(pretend_config() + health(USELESS_REPAIR, GOOD_REPAIR)).start()
    script = "trap 'echo saved >> repairs; exit' TERM; [ $TENURE_RUN = 1 ] || exit 0;"
    script += "echo the fabric is down > new; mv new $TENURE_HOST; sleep 1000"
    job = cluster.submit("--gpus", 8, "--min-runtime", "3s", "--", "sh", "-c", script)
    cluster.tenure("wait", job)

    assert repairs(cluster) == ["saved", "in vain", "mend"]
    assert [run["outcome"] for run in cluster.job(job)["runs"]] == ["preempted", "finished"]
    expected = ["place", "drain", "preempt", "requeue", "repair", "repair", "undrain", "place"]
    decisions = [decision for decision in cluster.decisions() if decision["type"] in expected]
    assert [decision["type"] for decision in decisions] == expected
    place, drain, preempt = decisions[:3]
    assert drain["reason"] == "found degraded: the fabric is down"
    assert round(preempt["time"] - place["time"], 3) >= 3
    await_host(cluster, "ready")
    cluster.tenure("audit", "verify")


def test_a_dead_host_loses_its_run_at_once_and_is_broken_until_it_is_undrained(new_cluster):
    only_with_a_part = f"echo try >> repairs; test -e part && {{ {GOOD_REPAIR}; }}"
    cluster = new_cluster(pretend_config() + health(USELESS_REPAIR, only_with_a_part)).start()
    job = cluster.submit("--gpus", 8, "--min-runtime", "1h", "--", "sleep", "1000")
    await_runs(cluster, job, 1)
    break_host(cluster, "h-1", "tenure: dead: the fabric is down")

    broken = await_host(cluster, "broken")
    assert "2 repairs did not help" in broken.reason
    assert "the fabric is down" in broken.reason
    assert cluster.client.job(job).state == "queued"
    assert repairs(cluster) == ["in vain", "try"]

    (cluster.folder / "part").touch()
    cluster.tenure("undrain", "h-1")
    assert [run.outcome for run in await_runs(cluster, job, 2)] == ["lost", None]
    assert repairs(cluster)[2:] == ["in vain", "try", "mend"]
    cluster.tenure("audit", "verify")


def test_a_repair_that_kills_the_agent_of_a_real_host_is_not_run_again(new_cluster):
    cluster = new_cluster()
    cluster.config_file.write_text(health(f"kill -9 $PPID; {GOOD_REPAIR}") + "min_free_disk = 0\n")
    cluster.start("--config", cluster.config_file)
    break_host(cluster, socket.gethostname().partition(".")[0])
    wait_until(lambda: cluster.up.process.poll() is not None, "the repair to kill the agent")

    cluster.start()
    await_host(cluster, "ready")
    assert repairs(cluster) == ["mend"]
