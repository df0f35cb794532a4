"""`tenure up` is killed with SIGKILL. Jobs leave marks on disk, which show what really ran."""

import random
import re
import shutil
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from threading import Event

import psutil
import pytest

from tenure import Unavailable
from tests.support.live import pretend_config
from tests.support.waiting import wait_until

KILLS = 5
MOST_UNSTARTED = 6


def marks(cluster):
    file = cluster.folder / "marks"
    return file.read_text().splitlines() if file.exists() else []


def gated_command(name, then):
    """A job that marks its start, and goes on once a file with its name exists."""
    return "sh", "-c", f"echo {name} $$ >> marks; until [ -e {name} ]; do sleep 0.05; done; {then}"


def test_jobs_run_on_while_the_cluster_is_down_and_one_that_ends_keeps_its_code(new_cluster):
    cluster = new_cluster(pretend_config()).start()
    ends = cluster.submit("--gpus", 4, "--", *gated_command("ends", "echo last words; exit 5"))
    stays = cluster.submit("--gpus", 4, "--", *gated_command("stays", "exit 0"))
    waits = cluster.submit("--gpus", 4, "--", "true")
    wait_until(lambda: len(marks(cluster)) == 2, "two jobs to start")
    pids = {name: int(pid) for name, pid in map(str.split, marks(cluster))}

    cluster.kill()
    (cluster.folder / "ends").touch()
    wait_until(lambda: not psutil.pid_exists(pids["ends"]), "the job to end")
    cluster.start()

    assert cluster.await_state(ends, "failed")["exit_code"] == 5
    assert cluster.tenure("logs", ends).stdout == "last words\n"
    cluster.tenure("wait", waits)
    assert cluster.job(stays)["state"] == "running" and psutil.pid_exists(pids["stays"])
    (cluster.folder / "stays").touch()
    cluster.tenure("wait", stays)
    assert len(marks(cluster)) == 2


def submit_until_acknowledged(client, command, terms):
    def acknowledged():
        with suppress(Unavailable):
            return client.submit(command, **terms).id
        return None

    return wait_until(acknowledged, "a submission to be answered")


def submit_until(done, cluster, seed):
    """Keep a few jobs waiting, through any outage. Gives each job's GPUs and exit code, by id."""
    choose, client, expected = random.Random(seed), cluster.client, {}
    while not done.is_set():
        gpus, code = choose.choice((0, 1, 4, 8, 16)), choose.choice((0, 0, 3))
        mark = "$TENURE_JOB_ID $TENURE_RUN $TENURE_HOST_RANK"
        # Only a job on one host fails: a gang's failure could stop a rank before its mark.
        code = code if gpus <= 8 else 0
        script = f"echo {mark} >> marks; sleep {choose.uniform(0, 0.2):.2f}; exit {code}"
        terms = {"gpus": gpus, "key": str(len(expected)), "folder": cluster.folder}
        expected[submit_until_acknowledged(client, ["sh", "-c", script], terms)] = gpus, code
        wait_until(lambda: done.is_set() or len(expected) - started(cluster) < MOST_UNSTARTED)
    return expected


def started(cluster):
    return len({mark.split()[0] for mark in marks(cluster)})


@pytest.mark.parametrize("seed", [1])
def test_killed_again_and_again_with_jobs_flowing_each_job_runs_once(new_cluster, seed):
    cluster, choose, done = (
        new_cluster(pretend_config(hosts=2)).start(),
        random.Random(seed),
        Event(),
    )
    with ThreadPoolExecutor(1) as thread:
        submitting = thread.submit(submit_until, done, cluster, seed)
        try:
            for _ in range(KILLS):
                due = started(cluster) + choose.randint(1, 8)
                wait_until(
                    lambda due=due: started(cluster) >= due or submitting.done(), "more jobs"
                )
                cluster.kill()
                cluster.start(wait=False)  # The next kill may well come before `ready`.
        finally:
            done.set()
        expected = submitting.result()

    cluster.tenure("wait", *expected, check=False)
    jobs = cluster.json("jobs", "--all")
    assert {job["id"]: (job["gpus"], job["exit_code"]) for job in jobs} == expected
    assert Counter(marks(cluster)) == Counter(
        f"{job} 1 {rank}" for job, (gpus, _) in expected.items() for rank in range(gpus // 8 or 1)
    )
    cluster.tenure("audit", "verify")


def test_the_audit_names_a_step_that_was_altered_or_removed(new_cluster):
    cluster = new_cluster(pretend_config()).start()
    cluster.tenure("run", "--name", "honest", "--", "true")
    cluster.tenure("run", "--", "true")
    step = next(each["step"] for each in cluster.decisions() if each["type"] == "admit")
    cluster.kill()
    head = re.search("[0-9a-f]{64}", cluster.tenure("audit", "verify").stdout)[0]
    cluster.tenure("audit", "verify", "--head", head)

    that_step = "WHERE topic = 'tenure.journal' AND instr(value, CAST('honest' AS BLOB))"
    for name, change in {
        "altered": "UPDATE records SET value = value || x'00'",
        "missing": "DELETE FROM records",
    }.items():
        home = cluster.folder / name
        home.mkdir()
        for file in cluster.home.glob("*.db*"):
            shutil.copy(file, home)
        with closing(sqlite3.connect(home / "log.db")) as log, log:
            assert log.execute(f"{change} {that_step}").rowcount == 1
        for command in (["audit", "verify"], ["up", "--no-local-host"]):
            message = cluster.refusal(*command, env={"TENURE_HOME": str(home)})
            assert f"step {step} " in message and name in message
