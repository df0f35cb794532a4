"""The minimum runtime and fair share, tested with real processes."""

import sys

from tests.support.live import pretend_config
from tests.support.waiting import wait_until

TWO_TEAMS = pretend_config(budgets={"a": 1, "b": 1}, window="1m")

# Its first run waits for the signal, and exits 0 as a trainer would. Its second ends at once.
TRAINER = """
import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("run", os.environ["TENURE_RUN"], "of job", os.environ["TENURE_JOB_ID"], flush=True)
if os.environ["TENURE_RUN"] == "1":
    signal.sigwait([signal.SIGTERM])
    print(time.time(), os.environ["TENURE_PROTECTED_UNTIL"])
"""


def start(cluster, command, **terms):
    """Submit a job, and return once it has written something."""
    job = cluster.client.submit(command, **terms).id
    wait_until(lambda: cluster.output(job), f"job {job}'s output")
    return job


def test_a_job_is_safe_for_its_minimum_then_preempted_and_comes_back(new_cluster):
    cluster = new_cluster(TWO_TEAMS).start()
    first = start(cluster, [sys.executable, "-c", TRAINER], budget="a", gpus=8, min_runtime=3)
    second = cluster.client.submit(["true"], budget="b", gpus=8, min_runtime=3).id
    cluster.tenure("wait", first, second)

    started, signalled, resumed = cluster.output(first).splitlines()
    assert (started, resumed) == (f"run 1 of job {first}", f"run 2 of job {first}")
    signal_time, protected_until = map(float, signalled.split())
    one, two = cluster.job(first)["runs"]
    (between,) = cluster.job(second)["runs"]
    assert signal_time >= one["start"] + 3 - 0.001
    assert signal_time >= protected_until > one["start"] + 2 - 0.001  # It is rounded down.
    assert (one["outcome"], two["outcome"]) == ("preempted", "finished")
    assert one["end"] <= between["start"] <= between["end"] <= two["start"]
    (preempt,) = [each for each in cluster.decisions() if each["type"] == "preempt"]
    assert (preempt["job"], preempt["for_job"]) == (first, second)
    assert preempt["time"] >= one["start"] + 3 - 0.001


def test_a_budget_that_used_little_gets_more_than_its_share_afterwards(new_cluster):
    cluster = new_cluster(TWO_TEAMS).start()

    def fill(budget):
        for _ in range(8):
            cluster.client.submit(["sleep", "1000"], budget=budget, gpus=1, min_runtime=1)

    def view(budget):
        return next(each for each in cluster.client.budgets() if each.name == budget)

    fill("a")
    wait_until(lambda: view("a").used_gpu_seconds > 8 * 6, "a to use all 8 GPUs for a while")
    fill("b")
    wait_until(lambda: view("b").gpus_held > 4, "b to hold more than its half")


def test_a_job_that_is_not_to_be_requeued_is_cancelled_by_a_preemption(new_cluster):
    cluster = new_cluster(TWO_TEAMS).start()
    flags = ("--gpus", 8, "--min-runtime", 0, "--no-requeue")
    victim = cluster.submit("--budget", "a", *flags, "--", "sleep", "1000")
    cluster.await_state(victim, "running")
    cluster.tenure("run", "--budget", "b", "--gpus", 1, "--", "true")
    assert [run["outcome"] for run in cluster.await_state(victim, "cancelled")["runs"]] == [
        "preempted"
    ]


def test_a_job_past_its_time_limit_fails_even_if_it_ignores_the_signal(new_cluster):
    cluster = new_cluster(TWO_TEAMS).start()
    ignores_sigterm = ("sh", "-c", "trap '' TERM; sleep 1000")
    job = cluster.submit(
        "--gpus", 8, "--time-limit", "1s", "--grace", "0.5", "--", *ignores_sigterm
    )
    assert cluster.tenure("wait", job, check=False).returncode != 0
    (run,) = cluster.await_state(job, "failed")["runs"]
    assert run["outcome"] == "timed_out"
    assert run["end"] >= run["start"] + 1
    assert [process for process in cluster.processes() if process.name() == "sleep"] == []
