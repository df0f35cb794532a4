"""What confinement costs: `python -m tests.benchmarks.isolation [CGROUP]`."""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tenure.schemas.config.health import Health
from tenure.services.agent.discovery.accelerators import Accelerators, Gpu
from tenure.services.agent.discovery.machine import find_cores
from tenure.services.agent.linux.cgroups import open_cgroups
from tests.support.agent.machines import host_with
from tests.support.agent.rig import AgentRig, kill_processes_in

LAUNCHES = 100
IDLE_SECONDS = 30
AMOUNTS = {"gpus": (0,), "millicpus": 1000, "memory_mib": 8192}
GPUS = Accelerators(gpus=(Gpu("", "a", path="/dev/zero"), Gpu("", "b", path="/dev/full")))


async def started(folder, cgroups):
    folder.mkdir()
    rig, cores = AgentRig(folder), find_cores(os.sched_getaffinity(0))
    rig.change(health=Health(min_free_disk_mib=0), heartbeat_every=10_000)
    spec, machine = host_with(GPUS, cores=cores, cgroups=cgroups)
    await rig.start(spec, machine=machine)
    return rig


async def launch_delay(rig, amounts):
    """From the assignment to the job's own reading of the clock."""
    began, job = time.time(), rig.place(["date", "+%s.%N"], **amounts)
    await rig.exit_of(job)
    rig.release(job)
    return float(rig.output(job)) - began


async def idle_part(rig, amounts):
    """Of one core, for the supervisor of a job that sleeps."""
    job = rig.place("echo pid $PPID; exec sleep 1000", **amounts)
    times = Path(f"/proc/{(await rig.pids(job))[0]}/schedstat")
    before = int(times.read_text().split()[0])
    await asyncio.sleep(IDLE_SECONDS)
    used = int(times.read_text().split()[0]) - before
    rig.release(job)
    while rig.folder_of(job).path.exists():
        await asyncio.sleep(0.1)
    return used / 1e9 / IDLE_SECONDS


async def measure(folder, cgroups):
    cases = {
        "no limits": (await started(folder / "none", None), {}),
        "affinity, watchdog": (await started(folder / "watched", None), AMOUNTS),
    }
    if cgroups:
        cases["cgroup"] = await started(folder / "cgroup", cgroups), AMOUNTS
    # In turns, so that other work on the machine falls on all alike.
    rounds = [[await launch_delay(*case) for case in cases.values()] for _ in range(LAUNCHES)]
    idle = await asyncio.gather(*(idle_part(*case) for case in cases.values()))
    for name, delays, part in zip(cases, zip(*rounds, strict=True), idle, strict=True):
        print(f"{name}: median launch {1000 * median(delays):.1f} ms, idle {part:.4%} of a core")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            cgroups = open_cgroups(Path(sys.argv[1])) if sys.argv[1:] else None
            asyncio.run(measure(Path(scratch), cgroups))
        finally:
            kill_processes_in(Path(scratch))
