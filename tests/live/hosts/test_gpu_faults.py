"""Faults of a real host's GPUs fail no job. Only the driver is a fake."""

import pynvml

from tests.support.agent.fake_driver import DriverFile
from tests.support.waiting import PATIENCE_SECONDS, wait_until

LOST = {"error": pynvml.NVML_ERROR_GPU_IS_LOST}
NO_FABRIC = {"fabric": (pynvml.NVML_GPU_FABRIC_STATE_IN_PROGRESS, 0)}
# Like CUDA, it fails on a host with either fault.
WORK = "! grep -q -e error -e fabric driver.json"


def start(cluster, *gpus, settings=""):
    """Start a cluster with this machine as its host, and return its fake driver."""
    driver = DriverFile(cluster.folder / "driver.json")
    driver.set(*gpus)
    cluster.env |= driver.env
    cluster.config_file.write_text(f"[health]\nmin_free_disk = 0\n{settings}")
    cluster.start("--config", cluster.config_file)
    return driver


def submit_tasks(cluster, count):
    array = cluster.submit("--gpus", 1, "--array", f"1-{count}", "--", "sh", "-c", WORK)
    return [f"{array}_{index}" for index in range(1, count + 1)]


def outcomes_once_all_succeed(cluster, jobs):
    views = [cluster.client.wait(job, timeout=PATIENCE_SECONDS) for job in jobs]
    assert {view.state for view in views} == {"succeeded"}
    cluster.tenure("audit", "verify")
    return [[run.outcome for run in cluster.client.job(job).runs] for job in jobs]


def test_a_gpu_that_is_lost_under_a_protected_job_fails_neither_it_nor_the_queue(new_cluster):
    cluster = new_cluster()
    DriverFile(cluster.folder / "well.json").set({}, {})
    driver = start(cluster, {}, {}, settings='repairs = ["mv well.json driver.json"]')
    script = f"touch began; while [ $TENURE_RUN = 1 ] && {WORK}; do sleep 0.05; done; {WORK}"
    job = cluster.submit("--gpus", 2, "--min-runtime", "1h", "--", "sh", "-c", script)
    wait_until((cluster.folder / "began").exists, "the job to start")
    tasks = submit_tasks(cluster, 4)
    driver.set({}, LOST)
    outcomes = outcomes_once_all_succeed(cluster, [job, *tasks])
    assert outcomes == [["lost", "finished"], *[["finished"]] * 4]


def test_a_host_whose_fabric_is_down_gets_no_job_until_it_is_up(new_cluster):
    cluster = new_cluster()
    driver = start(cluster, NO_FABRIC, NO_FABRIC, settings="interval = 0.2")
    assert "the NVLink fabric is not up for GPU 0 1" in cluster.client.hosts()[0].reason
    tasks = submit_tasks(cluster, 4)
    assert not any(cluster.client.job(task).runs for task in tasks)
    driver.set({}, {})
    assert outcomes_once_all_succeed(cluster, tasks) == [["finished"]] * 4

    broken = cluster.await_state(cluster.submit("--gpus", 1, "--", "false"), "failed")
    assert (len(broken["runs"]), cluster.client.hosts()[0].state) == (1, "ready")
