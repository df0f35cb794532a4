"""A fault of one host fails no job, and a mistake that every host shares drains no host."""

import json
import os
import sys

from tests.support.live import pretend_config
from tests.support.waiting import wait_until

RUNTIMES = {"down": "exit 125", "well": '[ "$1" != run ] || echo trained'}


def test_a_job_moves_on_from_a_host_whose_container_runtime_is_down(new_cluster, tmp_path):
    cluster = new_cluster(flags=["--no-local-host"]).start()
    for name, script in RUNTIMES.items():
        (docker := tmp_path / name / "docker").parent.mkdir()
        docker.write_text(f"#!/bin/sh\n{script}\n")
        docker.chmod(0o755)
        env = {"TENURE_TOKEN": cluster.token, "PATH": f"{docker.parent}:{os.environ['PATH']}"}
        cluster.spawn(
            "agent", "--pretend", "--url", cluster.url, "--name", name, env=env
        ).await_line()
    job = cluster.client.wait(
        cluster.submit("--image", "image", "--runtime", "docker", "--", "train")
    )
    assert [(run.outcome, *run.hosts) for run in job.runs] == [
        ("launch_failed", "down"),
        ("finished", "well"),
    ]
    assert job.state == "succeeded"


def test_jobs_whose_folder_is_missing_fail_with_their_code_and_drain_no_host(new_cluster):
    cluster = new_cluster(pretend_config(hosts=2)).start()
    for _ in range(4):
        job = cluster.client.submit(["true"], folder="/no/such/folder").wait()
        assert (job.state, job.exit_code, len(job.runs)) == ("failed", 126, 2)
    assert [host.state for host in cluster.client.hosts()] == ["ready", "ready"]


def test_jobs_leave_a_host_on_which_the_before_script_fails(new_cluster, tmp_path):
    config = pretend_config(hosts=4) + "[jobs]\nbefore = 'test ! -e FOLDER/$TENURE_HOST'\n"
    cluster = new_cluster(config.replace("FOLDER", str(tmp_path))).start()
    probe = cluster.submit("--gpus", 1, "--", "true")
    (first_choice,) = cluster.await_state(probe, "succeeded")["last_hosts"]
    (tmp_path / first_choice).touch()

    for job in [cluster.client.submit(["true"], gpus=1) for _ in range(6)]:
        assert cluster.await_state(job.id, "succeeded")["last_hosts"] != [first_choice]
    (drained,) = (host for host in cluster.client.hosts() if host.state != "ready")
    assert drained.name == first_choice and "`before` script" in drained.reason
    cluster.tenure("audit", "verify")


def test_a_check_whose_program_is_missing_kills_no_run_and_drains_no_host(new_cluster):
    cluster = new_cluster(pretend_config(hosts=4)).start()
    job = cluster.submit("--gpus", 16, "--min-runtime", "1h", "--", "sleep", "1000")
    cluster.await_state(job, "running")
    checks = json.dumps([f"{sys.executable} /missing.py"])
    with cluster.config_file.open("a") as file:
        file.write(f"[health]\ninterval = 2\nchecks = {checks}\n")
    cluster.tenure("apply", cluster.config_file, "--yes")

    wait_until(lambda: all("ignored" in host.reason for host in cluster.client.hosts()))
    assert {host.state for host in cluster.client.hosts()} == {"ready"}
    assert cluster.tenure("run", "--gpus", 16, "--", "true").returncode == 0
    assert [run["outcome"] for run in cluster.job(job)["runs"]] == [None]
    cluster.tenure("audit", "verify")
