"""What sampling costs `tenure up` with 128 pretend hosts: `python -m tests.benchmarks.usage`."""

import tempfile
import time
from pathlib import Path

import psutil

from tenure.schemas.units import parse_duration, seconds
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until

HOSTS = 128
INTERVALS = ("1000d", "15s", "1s")
MEASURED_SECONDS = 45


def measure(interval, folder):
    """The part of one core that the whole of `tenure up` takes, with a run on every host."""
    config = pretend_config(HOSTS) + f'[usage]\ninterval = "{interval}"\n'
    with LiveCluster(folder, config) as cluster:
        job = cluster.submit("--gpus", 8 * HOSTS, "--", "sh", "-c", "echo up; exec sleep 1000")
        wait_until(lambda: cluster.output(job).count("up") == HOSTS, "every rank to start")
        up = psutil.Process(cluster.up.process.pid)
        before = sum(up.cpu_times()[:2])
        time.sleep(MEASURED_SECONDS)
        used = sum(up.cpu_times()[:2]) - before
        is_sampled = seconds(parse_duration(interval)) < MEASURED_SECONDS
        assert bool(cluster.client.usage(job=job)[0].gpu_seconds) == is_sampled
    return used / MEASURED_SECONDS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = {interval: measure(interval, Path(scratch, interval)) for interval in INTERVALS}
    for interval, part in parts.items():
        print(f"interval {interval}: {part:.1%} of a core")
