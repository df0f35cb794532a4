"""A job's output is either complete or reported as incomplete, and never stops the cluster."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tenure import Client
from tests.support.live import TENURE, LiveCluster, pretend_config
from tests.support.servers import LocalPostgres
from tests.support.waiting import wait_until

MIB = 1024 * 1024
BOTH = "sh", "-c", "echo a; echo b >&2"
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


def with_settings(**jobs):
    return pretend_config() + "[jobs]\n" + "".join(f'{key} = "{jobs[key]}"\n' for key in jobs)


def zeros(mib):
    return "head", "-c", mib * MIB, "/dev/zero"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LiveCluster(tmp_path_factory.mktemp("output"), pretend_config(hosts=2)) as cluster:
        yield cluster


def test_run_gives_all_of_a_long_output(cluster):
    done = cluster.tenure("run", "--", "seq", 1, 12_000_000)
    assert (len(done.stdout), done.stdout.count("\n"), done.stderr) == (96_888_897, 12_000_000, "")
    assert done.stdout.endswith("\n11999999\n12000000\n")


@pytest.mark.parametrize("flags", [(), ("--output", "both.log")])
def test_the_two_streams_stay_apart(cluster, flags):
    ran = cluster.tenure("run", *flags, "--", *BOTH)
    job = cluster.json("jobs", "--all")[-1]["id"]
    logs = cluster.tenure("logs", job)
    assert (ran.stdout, ran.stderr) == (logs.stdout, logs.stderr) == ("a\n", "b\n")
    client = cluster.client
    chunks = [(chunk.stream, chunk.offset, chunk.data) for chunk in client.logs(job)]
    assert chunks == [("stdout", 0, b"a\n"), ("stderr", 2, b"b\n")]
    assert (client.output(job), client.output(job, stream="stderr")) == ("a\nb\n", "b\n")


def test_interleaved_streams_are_each_complete(cluster):
    script = "for n in $(seq 20000); do echo out $n; echo err $n >&2; done"
    done = cluster.tenure("run", "--", "sh", "-c", script)
    for name, text in (("out", done.stdout), ("err", done.stderr)):
        assert text == "".join(f"{name} {n}\n" for n in range(1, 20_001))


def test_a_file_that_takes_only_a_part_of_the_output_fails_the_command(cluster):
    script = f"prlimit --fsize=100 {TENURE} run -- seq 100 > cut"
    env = cluster.env | {"PYTHONUNBUFFERED": "1"}
    done = subprocess.run(script, shell=True, env=env, cwd=cluster.folder, capture_output=True)
    assert done.returncode == 1 and b"cannot write the output" in done.stderr


def test_a_pipe_that_closes_on_both_streams_cancels_the_job(cluster):
    job = "while seq 100000 >&2; do sleep 0.1; done"
    script = f"set -o pipefail; {TENURE} run -- sh -c '{job}' 2>&1 | head -1"
    env = cluster.env | {"PYTHONUNBUFFERED": ""}
    assert subprocess.run(["bash", "-c", script], env=env, cwd="/").returncode == 141
    cluster.await_state(cluster.json("jobs", "--all")[-1]["id"], "cancelled")


def test_what_python_printed_is_there_when_it_is_stopped(cluster):
    code = "import time; print('epoch 1'); open('printed', 'w'); time.sleep(1000)"
    environment = {"PATH": os.environ["PATH"]}
    job = cluster.client.submit(
        [sys.executable, "-c", code], folder=cluster.folder, environment=environment
    )
    wait_until((cluster.folder / "printed").exists, "the job to print")
    job.cancel()
    job.wait()
    assert job.output() == "epoch 1\n"


def test_no_two_hosts_of_a_gang_append_to_one_file(cluster):
    print_rank = "sh", "-c", "echo $TENURE_HOST_RANK"
    done = cluster.tenure("run", "--gpus", 16, "--output", "gang/log", "--", *print_rank)
    second = cluster.json("jobs", "--all")[-1]["last_hosts"][1]
    files = {path.name: path.read_text() for path in (cluster.folder / "gang").iterdir()}
    assert files == {"log": "0\n", f"log.{second}": "1\n"}
    assert "gang/log.%N" in done.stderr


def test_truncation_is_reported_on_standard_error_and_fails_the_command(new_cluster, caplog):
    cluster = new_cluster(with_settings(max_output_per_run="1M")).start()
    for command in (("run", "--", "seq", 1_000_000), ("logs", 1)):
        done = cluster.tenure(*command, check=False)
        assert done.returncode == 1 and "over 1M (max_output_per_run)" in done.stderr
        assert done.stdout.replace("\n", "").isdecimal() and len(done.stdout) < 3 * MIB
        assert done.stdout.startswith("1\n2\n") and done.stdout.endswith("\n1000000\n")
    assert cluster.job(1)["state"] == "succeeded"
    assert cluster.output(1) == done.stdout and "is not whole" in caplog.text


def test_output_past_a_quota_is_dropped_until_some_is_deleted(new_cluster):
    cluster = new_cluster(with_settings(max_output_per_person="8M", max_output="12M")).start()
    ada, bob = (
        {"TENURE_TOKEN": cluster.tenure("token", "create", name, "--budget=lab").stdout.strip()}
        for name in ("ada", "bob")
    )
    assert "ada has used the quota of 8M" in cluster.refusal("run", "--", *zeros(12), env=ada)
    assert cluster.tenure("run", "--", "echo", "room", env=bob).stdout == "room\n"
    assert "its quota of 12M (max_output)" in cluster.refusal("run", "--", *zeros(12), env=bob)
    assert {job["state"] for job in cluster.json("jobs", "--all")} == {"succeeded"}
    wait_until(
        lambda: not list(cluster.home.glob("agent/hosts/*/runs/*")), "the runs to be removed"
    )

    listed = cluster.tenure("logs", "--sizes", env=bob).stdout.splitlines()
    assert [line.split()[:2] for line in listed[1:]] == [["3", "bob"], ["2", "bob"]]
    assert "may not delete" in cluster.refusal("logs", 1, "--delete", env=bob)
    assert "M of output of job 1" in cluster.tenure("logs", 1, "--delete", env=ada).stdout
    assert "ada deleted it" in cluster.refusal("logs", 1)
    assert sum(file.stat().st_size for file in cluster.home.glob("tenure.db*")) < 8 * MIB
    assert cluster.tenure("run", "--", "echo", "again", env=ada).stdout == "again\n"


def test_a_flood_leaves_the_journal_room_on_a_small_disk(new_cluster):
    cluster = new_cluster(pretend_config())
    cluster.home.mkdir()
    mount = "sh", "-c", 'mount -t tmpfs -o size=64m,mode=700 none "$0" && exec "$@"', cluster.home
    as_before = "unshare", "--user", f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"
    cluster.wrapper = (
        ("unshare", "--mount", *mount)
        if os.geteuid() == 0
        else ("unshare", "--map-root-user", "--mount", *mount, *as_before)
    )
    cluster.start()
    home = Path(f"/proc/{cluster.up.process.pid}/root{cluster.home}")
    client = Client(*((home / name).read_text().strip() for name in ("url", "token")))

    def submit(script, **terms):
        return client.submit(["sh", "-c", script], folder=cluster.folder, **terms)

    flood = "head -c 80000000 /dev/zero; touch flooded.$TENURE_JOB_ID; exec sleep 1000"
    array, gaps = submit(flood, array="0-2"), []
    wait_until(lambda: len(list(cluster.folder.glob("flooded.*"))) == 3, "the floods")
    assert submit("true").wait(timeout=90).state == "succeeded"
    array.cancel()
    assert array.wait(timeout=90).state == "cancelled"
    array.output(on_gap=gaps.append)
    assert {gap.task for gap in gaps if "disk" in gap.reason} == {0, 1, 2}

    client.delete_output(array.id)
    wait_until(lambda: shutil.disk_usage(home).free > 40 * MIB, "the room to come back")
    job = submit("echo again")
    job.wait()
    assert job.output() == "again\n"


def test_exits_are_reported_with_the_database_down_and_output_follows(new_cluster):
    with LocalPostgres() as postgres:
        flags = "--no-local-host", "--database", postgres.address
        cluster = new_cluster(flags=flags).start()
        token = cluster.tenure("token", "create", "--host", "node").stdout.strip()
        joining = "agent", "--name=node", "--url", cluster.url, "--token", token
        (agent := cluster.spawn(*joining)).await_line()
        job = cluster.submit("--", "sh", "-c", f"echo before; {UNTIL_GO}; echo during; echo b >&2")
        wait_until(lambda: cluster.output(job), "the first line")

        postgres.kill()
        (cluster.folder / "go").touch()
        cluster.await_state(job, "succeeded")
        agent.kill()
        postgres.start()
        reader = cluster.spawn("logs", job, "--follow")
        reader.await_line("before")
        cluster.spawn(*joining)
        assert reader.process.wait(90) == 0 and reader.output.endswith("before\nduring\nb\n")
        wait_until(
            lambda: not list(cluster.home.glob("agents/*/hosts/*/runs/*")), "the run's removal"
        )
        cluster.stop()


def test_output_that_a_killed_supervisor_may_have_lost_is_reported_as_incomplete(cluster):
    job = cluster.submit("--no-requeue", "--", "sh", "-c", "echo $PPID; exec sleep 1000")
    supervisor = psutil.Process(int(wait_until(lambda: cluster.output(job), "its parent's id")))
    assert supervisor in cluster.processes()
    supervisor.kill()
    cluster.client.wait(job)
    done = cluster.tenure("logs", job, check=False)
    assert (done.returncode, done.stdout) == (1, f"{supervisor.pid}\n")
    assert "supervisor was killed" in done.stderr
