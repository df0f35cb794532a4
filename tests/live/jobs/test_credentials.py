"""Tenure's own credentials never reach a job or the store, however the job is submitted."""

import json
import sqlite3
from contextlib import closing
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tenure.services.client.exec_client import ShellClient
from tenure.services.shell.saved_state import ShellState
from tests.support.live import LiveCluster, pretend_config
from tests.support.slurm import run_shell
from tests.support.terminal import Terminal
from tests.support.waiting import wait_until

SECRET = "hunter2"
CREDENTIALS = {
    "TENURE_KAFKA_PASSWORD": SECRET,
    "TENURE_DATABASE": f"postgresql://tenure:{SECRET}@db.invalid/tenure",
    "PGPASSWORD": SECRET,
    "COLOUR": "blue",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LiveCluster(tmp_path_factory.mktemp("credentials"), pretend_config()) as cluster:
        yield cluster


def by_command(cluster):
    return cluster.submit("--", "env", env=CREDENTIALS)


def by_sbatch(cluster):
    cluster.tenure("slurm", "install", cluster.folder / "bin")
    sbatch = f"{cluster.folder}/bin/sbatch --parsable --output=%j.out --wrap env"
    return int(run_shell(sbatch, cluster.folder, cluster.env | CREDENTIALS))


def by_http(cluster):
    environment = CREDENTIALS | {"TENURE_TOKEN": SECRET}
    body = json.dumps({"command": ["/usr/bin/env"], "folder": "/", "environment": environment})
    headers = {"Authorization": f"Bearer {cluster.token}", "Content-Type": "application/json"}
    request = Request(f"{cluster.url}/v1/jobs", body.encode(), headers)
    with build_opener(ProxyHandler({})).open(request) as reply:
        return json.load(reply)["id"]


def environment_seen_by(cluster, job):
    assert cluster.client.wait(job).state == "succeeded"
    file = cluster.folder / f"{job}.out"
    return file.read_text() if file.exists() else cluster.output(job)


@pytest.mark.parametrize("submit", [by_command, by_sbatch, by_http])
def test_credentials_reach_neither_the_job_nor_the_store(cluster, submit):
    seen = environment_seen_by(cluster, submit(cluster))
    assert "COLOUR=blue" in seen and SECRET not in seen
    stored = b"".join(file.read_bytes() for file in cluster.home.glob("*.db*"))
    assert b"COLOUR" in stored and SECRET.encode() not in stored


def test_the_password_of_a_jobs_own_database_is_passed_on(cluster):
    job = cluster.submit("--", "env", env={"PGPASSWORD": "mine"})
    assert "PGPASSWORD=mine" in environment_seen_by(cluster, job)


def test_credentials_that_an_earlier_release_stored_are_not_given_to_a_run(new_cluster):
    cluster = new_cluster(pretend_config()).start()
    job = cluster.submit("--hold", "--", "/usr/bin/env")
    cluster.stop()
    with closing(sqlite3.connect(cluster.home / "tenure.db")) as database, database:
        database.execute("UPDATE environments SET variables = ?", [json.dumps(CREDENTIALS)])
    cluster.start().tenure("release", job)
    seen = environment_seen_by(cluster, job)
    assert "COLOUR=blue" in seen and SECRET not in seen


def test_a_shell_saves_no_credentials_that_were_typed_or_shown(cluster, tmp_path):
    def saved():
        shell = ShellClient(cluster.url, cluster.token).saved_shell(job)
        session = ShellState.decode(shell.session) if shell else ShellState()
        return b"LAST" in session.variables and repr(session)

    env = {"TMPDIR": str(tmp_path), "TENURE_SHELL_SAVE_SECONDS": "0.2"}
    with Terminal(cluster, "shell", "work", env=env) as terminal:
        job = int(terminal.expect(r"job (\d+) on")[1])
        terminal.type(f"export TENURE_KAFKA_PASSWORD='a {SECRET}'; cat $TENURE_HOME/token\r")
        terminal.expect(cluster.token)
        terminal.type("export LAST=1\r")
        text = wait_until(saved, "the shell to be saved")
    assert "cat $TENURE_HOME/token" in text and SECRET not in text and cluster.token not in text
