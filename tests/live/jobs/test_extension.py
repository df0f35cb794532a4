"""Lengthening a running job, with real commands and processes."""

import sys

from tests.support.live import pretend_config
from tests.support.waiting import wait_until

# Once its timer knows of a longer protection, it tries the timer with the clock set forward.
TRAINER = """
import time, tenure
from tenure.schemas.system.timer_mark import read_protected_until
timer = tenure.CheckpointTimer(lead="1m")
print("ready", flush=True)
while not read_protected_until():
    time.sleep(0.05)
assert not timer.due()
began = time.monotonic()
for minutes in range(180):
    time.monotonic = lambda: began + 60 * minutes
    if timer.due():
        print("saved at", time.time() + 60 * minutes, flush=True)
        break
time.sleep(1000)
"""


def test_an_owner_lengthens_a_run_up_to_a_promise(new_cluster):
    cluster = new_cluster(pretend_config(budgets={"a": 1, "b": 1})).start()
    flags = ("--gpus", 8, "--budget", "a", "--grace", 0, "--time-limit", "1h")
    job = cluster.submit(*flags, "--", sys.executable, "-c", TRAINER)
    wait_until(lambda: cluster.output(job), "the trainer to start")
    (run,) = cluster.client.job(job).runs
    assert round(run.protected_until - run.start) == 3600

    limit = 7200
    assert "is protected until" in cluster.tenure("change", job, "--time-limit", "2h").stdout
    wait_until(lambda: cluster.output(job).count("\n") == 2, "the timer to learn of it")
    first_save = float(cluster.output(job).split()[-1])
    assert first_save >= run.start + limit - 61

    other = cluster.client.submit(["true"], budget="b", gpus=8)
    wait_until(lambda: cluster.client.job(other.id).start_by, "the other job's promise")
    longer = ("change", job, "--time-limit", "5h")
    refused = cluster.tenure(*longer, "--min-runtime", "5h", check=False)
    assert refused.returncode and f"job {other.id} is promised" in refused.stderr
    assert "no more than its 2h" in refused.stderr
    cluster.tenure(*longer)

    cluster.tenure("cancel", job)
    ended = cluster.await_state(job, "cancelled")
    assert (ended["min_runtime"], ended["time_limit"]) == (limit, 5 * 3600)
    assert round(ended["runs"][0]["protected_until"] - run.start) == limit
    cluster.tenure("audit", "verify")
