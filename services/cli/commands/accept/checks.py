"""The checks of `tenure accept`. Each returns what it saw, or raises `Failed` or `NotTried`."""

import asyncio
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tenure.schemas.decisions import NoteIdle
from tenure.schemas.hosts import Condition
from tenure.schemas.http.jobs import JobView
from tenure.schemas.http.reports import UsageView
from tenure.schemas.jobs import JobState
from tenure.schemas.units import MIB, MiB
from tenure.schemas.wording import plural
from tenure.services.agent.discovery.accelerators import Accelerators
from tenure.services.agent.runs.suspend_trial import TRIAL_FAILED
from tenure.services.cli.commands.accept.jobs import PROGRAM, Failed, Jobs

HELD: MiB = 256
PART = 0.25
BUSY_LOAD = 0.5
SAMPLED_SECONDS = 3
IGNORING_ITS_GRANT = ("env", "-u", "CUDA_VISIBLE_DEVICES")


class NotTried(Exception):
    """This machine lacks something that the check needs, and the message says what."""


class Checks:
    """`nccl` is the name or the path of NCCL's library, or None if none was found."""

    def __init__(self, jobs: Jobs, found: Accelerators, nccl: str | None) -> None:
        self._jobs = jobs
        self._uuids = [gpu.uuid for gpu in found.gpus]
        self._nccl = nccl

    def in_order(self) -> dict[str, Callable[[], Awaitable[str]]]:
        """The first three must pass, or the others could only fail for the same reason."""
        return {
            "health": self.health,
            "discovery": self.discovery,
            "cuda": self.cuda,
            "isolation": self.isolation,
            "sampling": self.sampling,
            "idle run": self.idle_run,
            "shared gpu": self.shared_gpu,
            "outside process": self.outside_process,
            "suspending": self.suspending,
            "nccl": self.nccl,
            "health after load": self.health,
        }

    async def health(self) -> str:
        if (host := await self._jobs.host()).condition is not Condition.WELL:
            raise Failed(f"the host is {host.condition}: {host.reason}")
        return "the built-in checks find no fault"

    async def discovery(self) -> str:
        seen = await self._gpus_seen(gpus=len(self._uuids))
        if seen != self._uuids:
            raise Failed(
                f"the agent offers {plural(len(self._uuids), 'GPU')}, but a job with all of them "
                f"sees {len(seen)}, or sees them in another order"
            )
        return f"CUDA shows a job the {plural(len(seen), 'GPU')} that the agent offers"

    async def cuda(self) -> str:
        jobs = [await self._jobs.start("work", HELD, gpus=1) for _ in self._uuids]
        self._jobs.stop_file.touch()
        for job in jobs:
            used = (await self._jobs.result(job)).split()[-1]
            ((granted,),) = (await self._jobs.ended(job)).runs[-1].hosts.values()
            if used != self._uuids[granted]:
                raise Failed(f"a job that was granted GPU {granted} computed on another")
        return "a job on each GPU computed the right result"

    async def isolation(self) -> str:
        if seen := await self._gpus_seen(gpus=0):
            raise Failed(f"a job with no GPU sees {len(seen)}")
        if "devices" not in (await self._jobs.host()).isolation:
            raise NotTried(
                "a job with no GPU is shown none, but nothing keeps it from them. That needs root, "
                "and cgroup v2 with the memory controller"
            )
        for gpus in (0, 1):
            if len(seen := await self._gpus_seen(gpus, IGNORING_ITS_GRANT)) != gpus:
                raise Failed(
                    f"a job with {plural(gpus, 'GPU')} that unsets CUDA_VISIBLE_DEVICES "
                    f"sees {len(seen)}"
                )
        return "a job that unsets CUDA_VISIBLE_DEVICES still sees only its own GPUs"

    async def sampling(self) -> str:
        job = await self._jobs.start("work", HELD, gpus=1)

        async def busy_usage() -> UsageView | None:
            await self._jobs.alive(job)
            for usage in (await self._jobs.client.usage(job=job))[:1]:
                is_enough = usage.measured_gpu_seconds >= SAMPLED_SECONDS
                if is_enough and (usage.mean_load or 0) >= BUSY_LOAD:
                    return usage
            return None

        usage = await self._jobs.until(busy_usage, f"a busy job's load to reach {BUSY_LOAD:.0%}")
        if (peak := (usage.peak_gpu_memory_bytes or 0) // MIB) < HELD:
            raise Failed(f"a job allocated {HELD} MiB, but its samples show {peak}")
        return f"a busy job shows {usage.mean_load:.0%} load and {peak:,} MiB"

    async def idle_run(self) -> str:
        job = await self._jobs.start("rest", HELD, gpus=1)

        async def is_flagged() -> bool:
            await self._jobs.alive(job)
            decisions = [each.decision async for each in self._jobs.client.decisions()]
            return any(isinstance(each, NoteIdle) and each.job == job for each in decisions)

        await self._jobs.until(is_flagged, "a job that leaves its GPU unused to be flagged")
        return "a job that leaves its GPU unused is flagged as idle"

    async def shared_gpu(self) -> str:
        limit = int((await self._jobs.host()).gpu_memory_mib * PART)
        modest = await self._jobs.start("work", HELD, gpus=PART)
        greedy = await self._jobs.submit("rest", limit + HELD, self._jobs.stop_file, gpus=PART)
        stopped = await self._jobs.ended(greedy)
        end = await self._jobs.describe_end(stopped)
        if "cuMemAlloc_v2 failed with CUDA_ERROR_OUT_OF_MEMORY" in end:
            how = "was refused by the driver"
        elif "--gpu-memory" in end:
            how = "was measured and killed"
        else:
            raise Failed(end)
        self._jobs.stop_file.touch()
        await self._jobs.result(modest)
        return f"a job that took more than its {limit:,} MiB {how}, and its neighbour finished"

    async def outside_process(self) -> str:
        async def is_avoided() -> bool:
            return bool((await self._jobs.host()).avoided_gpus)

        async def is_free() -> bool:
            return not await is_avoided()

        argv = [*PROGRAM, "work", str(HELD), str(self._jobs.stop_file)]
        process = await asyncio.create_subprocess_exec(*argv, stdout=subprocess.DEVNULL)
        try:
            await self._jobs.until(is_avoided, "a GPU that is busy outside any job to be avoided")
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        await self._jobs.until(is_free, "that GPU to be offered again")
        return "a GPU is avoided while a process outside any job keeps it busy"

    async def suspending(self) -> str:
        client, host = self._jobs.client, await self._jobs.host()
        if fault := host.suspend_fault:
            raise Failed(fault) if TRIAL_FAILED in fault else NotTried(fault)
        job = await self._jobs.start("work", HELD, gpus=1, min_runtime=0)

        async def preempted() -> JobView | None:
            view = await self._jobs.alive(job)
            return view if view.state is JobState.QUEUED else None

        await client.drain(host.name)
        try:
            await self._jobs.until(preempted, "a drain to suspend a job")
        finally:
            await client.undrain(host.name)
        self._jobs.stop_file.touch()
        output, view = await self._jobs.result(job), await self._jobs.ended(job)
        if output.count("ready") != 1 or not view.runs[-1].restored:
            raise Failed(f"it started afresh: {await client.output(job, stream='stderr')}")
        return "a job was dumped as it computed, was restored, and got the right result"

    async def nccl(self) -> str:
        if (gpus := len(self._uuids)) < 2:
            raise NotTried("it needs two GPUs")
        if self._nccl is None:
            raise NotTried(
                "libnccl.so.2 is not installed. Name one, such as PyTorch's, with --nccl"
            )
        output = await self._jobs.result(await self._jobs.submit("reduce", self._nccl, gpus=gpus))
        return f"{output.splitlines()[-1]} summed an array across {gpus} GPUs"

    async def _gpus_seen(self, gpus: int, before: tuple[str, ...] = ()) -> list[str]:
        job = await self._jobs.submit("list", before=before, gpus=gpus)
        return (await self._jobs.result(job)).split()
