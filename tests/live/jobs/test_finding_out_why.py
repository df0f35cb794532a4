"""From a failed job to its cause and to its rerun, by name, with real commands and processes."""

import re
import sys
import time
from datetime import datetime

import pytest

from tests.support.live import TENURE, LiveCluster, pretend_config
from tests.support.terminal import Terminal

ROLES = """
name = "rl"
[roles.trainer]
gpus = 8
leader = true
command = "echo waiting; touch started; exec sleep 1000"
[roles.rollout]
gpus = 8
command = "until [ -e started ]; do sleep 0.05; done; seq 30; echo out of cheese >&2; exit 7"
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LiveCluster(tmp_path_factory.mktemp("why"), pretend_config(hosts=2)) as cluster:
        yield cluster


def test_a_failed_gang_is_explained_also_after_a_restart_and_a_rebuild(cluster):
    (cluster.folder / "rl.toml").write_text(ROLES)
    began = time.time()
    ran = cluster.tenure("run", "--file", "rl.toml", check=False)
    rollout, trainer = (each.host for each in cluster.client.failure("rl").hosts)
    explanation = "\n".join(
        [
            f"  {rollout} (rollout) failed first, and exited with code 7: in the role rollout. "
            "Its last lines:",
            *(f"    | [rollout] {line}" for line in (*range(22, 31), "out of cheese")),
            f"  {trainer} (trainer) was stopped, and exited with code 143. Its last lines:",
            "    | [trainer] waiting",
        ]
    )
    assert ran.returncode == 7 and explanation in ran.stderr

    cluster.stop()
    cluster.tenure("rebuild")
    cluster.start()
    del cluster.client
    assert explanation in cluster.tenure("job", "rl").stdout
    tail = cluster.tenure("logs", "rl", "--tail", 2).stdout
    assert sorted(tail.splitlines()) == ["[rollout] 30", "[trainer] waiting"]
    lines = cluster.tenure("logs", "rl", "-n", 2, "-t", "--prefix").stdout.splitlines()
    times, texts = zip(*(line.split(" ", 1) for line in lines), strict=True)
    assert set(texts) == {f"{trainer}: [trainer] waiting", f"{rollout}: [rollout] 30"}
    assert all(began - 1 < datetime.fromisoformat(each).timestamp() < time.time() for each in times)
    with Terminal(cluster, "logs", "rl") as terminal:
        terminal.expect(rf"{rollout}: \[rollout] out of cheese")


def test_only_the_failed_tasks_run_again_with_the_first_environment(cluster):
    script = "echo $TENURE_ARRAY_INDEX $SEED $TENURE_JOB_NAME; [ -e ok.$TENURE_ARRAY_INDEX ]"
    (cluster.folder / "ok.2").touch()
    cluster.submit("--name=sweep", "--array=1-3", "--", "sh", "-c", script, env={"SEED": "7"})
    assert cluster.client.wait("sweep").state == "failed"
    for index in (1, 3):
        (cluster.folder / f"ok.{index}").touch()
    flags = "--failed", "--name", "again"
    job = int(cluster.tenure("rerun", "sweep", *flags, env={"SEED": "8"}, cwd="/").stdout)
    assert cluster.client.wait(job).state == "succeeded"
    assert cluster.client.output(job, tail=1) == "1 7 again\n3 7 again\n"
    job = int(cluster.tenure("rerun", "sweep_2", "--current-env", env={"SEED": "8"}).stdout)
    cluster.client.wait(job)
    assert cluster.output(job) == "2 8 sweep\n"


def test_a_job_starts_after_another_and_finds_its_endpoint_by_name(cluster):
    listen = "import os, socket, time\n"
    listen += "s = socket.create_server(('', int(os.environ['TENURE_PORT_HTTP'])))\ntime.sleep(999)"
    client, folder = cluster.client, cluster.folder
    server = client.submit(
        [sys.executable, "-c", listen], name="server", endpoints="http", folder=folder, hold=True
    )
    asker = client.submit(
        [TENURE, "endpoint", "server"], after_start="server", folder=folder, environment={}
    )
    client.change(asker.id, after_any="server", after_start=())
    client.change(asker.id, after_any=(), after_start="server")
    client.release("server")
    assert asker.wait().state == "succeeded"
    assert asker.output() == f"{client.endpoint('server')}\n"
    assert re.fullmatch(r".+:\d+\n", asker.output())
    server.cancel()
