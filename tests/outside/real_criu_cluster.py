"""Suspending with real CRIU, through `tenure up` and the commands. It needs root."""

import sys
from urllib.request import urlopen

import pytest

from tests.support.criu import path_with_criu, slow_criu
from tests.support.files import files_in, write_files
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import PATIENCE_SECONDS, wait_until

# It counts in memory alone. At the end, a client that it made at its start asks who it is.
COUNTER = """
import itertools, os, time
from tenure import Client
os.environ["TENURE_HOME"] = "/nowhere"
client = Client()
client.whoami()
with open("starts", "a") as starts:
    starts.write("started\\n")
for number in itertools.count():
    os.write(1, b"%d\\n" % number)
    if os.path.exists("go"):
        break
    time.sleep(0.02)
with open("credential", "w") as file:
    file.write(str(client.whoami().job))
"""


@pytest.fixture
def cluster(tmp_path):
    env = {"PATH": slow_criu(tmp_path, path_with_criu())}
    with LiveCluster(tmp_path / "cluster", pretend_config(hosts=2), env=env) as cluster:
        yield cluster


def start_counter(cluster):
    job = cluster.submit("--gpus", 8, "--min-runtime", "1s", "--", sys.executable, "-c", COUNTER)
    wait_until(lambda: "3" in cluster.output(job), "the job to count")
    return job


def host_of(cluster, job, run):
    runs = wait_until(lambda: cluster.client.job(job).runs[run - 1 :], f"run {run}")
    return next(iter(runs[0].hosts))


def images_of(cluster):
    return list(cluster.home.glob("**/tenure-images/*-*"))


def assert_finishes_whole(cluster, job):
    (cluster.folder / "go").touch()
    cluster.await_state(job, "succeeded")
    numbers = cluster.output(job).split()
    assert numbers == [str(number) for number in range(len(numbers))]
    assert (cluster.folder / "starts").read_text() == "started\n"
    assert (cluster.folder / "credential").read_text() == str(job)
    assert not images_of(cluster)
    cluster.tenure("audit", "verify")


def test_a_drained_job_goes_on_on_another_host_with_no_configuration(cluster):
    assert cluster.tenure("hosts").stdout.count(" yes (") == 2
    assert "2 of 2 hosts can suspend runs" in cluster.tenure("doctor", check=False).stdout
    job = start_counter(cluster)
    cluster.tenure("drain", first := host_of(cluster, job, 1))
    second = host_of(cluster, job, 2)
    assert second != first

    show = "echo $TENURE_HOST; cat /proc/1/comm; echo; grep -lc itertools /proc/302/cmdline"
    seen = cluster.tenure("exec", job, "--", "sh", "-c", show).stdout
    assert seen.split() == [second, "tenure-init", "/proc/302/cmdline"]
    assert_finishes_whole(cluster, job)


def test_a_snapshot_s_job_goes_on_with_its_open_files_on_another_host(cluster, tmp_path):
    script = f"""exec 3> $TENURE_RESULTS/counted 4> scratch; n=0
        until [ -e {tmp_path}/go ]; do
            n=$((n + 1)); echo $n >&3; echo $n >&4; echo $n; sleep 0.02
        done"""
    code = write_files(tmp_path / "code", {"count.sh": script})
    terms = {"gpus": 8, "min_runtime": 1, "folder": code, "snapshot": True}
    job = cluster.client.submit(["sh", "count.sh"], **terms)
    wait_until(lambda: "3" in job.output(), "the job to count")
    cluster.tenure("drain", first := host_of(cluster, job.id, 1))
    assert host_of(cluster, job.id, 2) != first
    wait_until(lambda: any(chunk.run == 2 for chunk in job.logs()), "the job to go on")
    (tmp_path / "go").touch()
    assert job.wait().runs[-1].restored
    job.fetch(tmp_path / "out")
    job.fetch(tmp_path / "out", work=True)
    assert files_in(tmp_path / "out") == dict.fromkeys(("counted", "scratch"), job.output())


def test_a_restored_server_is_found_at_its_endpoint(cluster):
    serve = ["sh", "-c", f"exec {sys.executable} -m http.server -b 127.0.0.1 $TENURE_PORT_WEB"]
    terms = {"gpus": 8, "min_runtime": 1, "folder": cluster.folder, "endpoints": "web"}
    job = cluster.client.submit(serve, **terms)
    first = cluster.client.endpoint(job.id, timeout=PATIENCE_SECONDS)
    cluster.tenure("drain", first.host)
    host_of(cluster, job.id, 2)
    second = cluster.client.endpoint(job.id, timeout=PATIENCE_SECONDS)
    assert job.status().runs[-1].restored and urlopen(f"http://{second}").status == 200


def test_the_agent_is_killed_in_mid_dump(cluster, tmp_path):
    job = start_counter(cluster)
    (tmp_path / "hold").touch()
    cluster.tenure("drain", host_of(cluster, job, 1))
    wait_until((tmp_path / "held").exists, "the dump")
    cluster.kill()
    (tmp_path / "hold").unlink()
    wait_until(lambda: images_of(cluster), "the image")
    cluster.start()
    del cluster.client
    host_of(cluster, job, 2)
    assert_finishes_whole(cluster, job)
    assert len(cluster.job(job)["runs"]) == 2


def test_the_image_of_a_job_that_is_cancelled_while_it_waits_is_deleted(cluster):
    jobs = [start_counter(cluster) for _ in range(2)]
    cluster.tenure("drain", "h-1", "h-2")
    for job in jobs:
        cluster.await_state(job, "queued")
    kept, _ = sorted(images_of(cluster))
    cluster.tenure("cancel", jobs[1])
    wait_until(lambda: images_of(cluster) == [kept], "the sweep")
