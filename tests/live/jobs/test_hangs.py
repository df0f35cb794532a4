"""Runs that hang, on a real cluster, as their owner sees them."""

import sys

from tests.support.live import pretend_config
from tests.support.waiting import wait_until

ONLY_RANK_0_PRINTS = """
import os, time
def wait_for_peers(): time.sleep(1000)
while not os.path.exists("hang"):
    if os.environ["TENURE_HOST_RANK"] == "0": print("step")
    time.sleep(0.1)
wait_for_peers()
"""
PAUSES = """
for step in $(seq 30); do echo $step; sleep 0.05; done
until [ -e resume ]; do sleep 0.1; done
until [ -e end ]; do echo step; sleep 0.1; done
"""


def test_a_gang_lives_while_one_host_prints_and_then_fails_with_the_stacks_of_all(new_cluster):
    cluster = new_cluster(pretend_config(hosts=2)).start()
    command = sys.executable, "-S", "-c", ONLY_RANK_0_PRINTS
    job = cluster.submit("--gpus", 16, "--stall-timeout", "3s", "--", *command)

    def stalled_hosts():
        notes = [each for each in cluster.decisions() if each["type"] == "note_quiet"]
        return [note["host"] for note in notes if note["quiet"]["stall"] == "suspected"]

    wait_until(stalled_hosts, "the silent host to report")
    cluster.kill()
    cluster.start()
    assert cluster.job(job)["state"] == "running"

    (cluster.folder / "hang").touch()
    view = cluster.await_state(job, "failed")
    assert view["stalled"] and view["exit_code"] == 137 and view["run"] == 1
    output = cluster.tenure("logs", job).stderr
    assert output.count("wait_for_peers (") == 2
    assert "stacks on h-1" in output and "stacks on h-2" in output


def test_the_owner_is_warned_while_a_run_is_unusually_quiet(new_cluster):
    cluster = new_cluster(pretend_config(window="4m") + '[usage]\ninterval = "1s"\n').start()
    run = cluster.spawn("run", "--", "bash", "-c", PAUSES)
    wait_until(lambda: "job 1 may hang: it has printed nothing" in run.output, "the warning")
    for command in (["jobs"], ["job", 1], ["why", 1]):
        assert "It may hang" in cluster.tenure(*command).stdout

    (cluster.folder / "resume").touch()
    wait_until(lambda: "job 1 no longer seems to hang" in run.output, "the warning to be lifted")
    assert not cluster.job(1)["warning"]
    (cluster.folder / "end").touch()
    assert not cluster.await_state(1, "succeeded")["stalled"]
