"""The demo's story: two teams compete for two hosts.

Each claim that it prints at the end is checked against the cluster's records.
"""

import asyncio
import os
import re
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path

from tenure.schemas import decisions as d
from tenure.schemas.config.cluster import Budget, Config, Policy
from tenure.schemas.errors import TenureError
from tenure.schemas.hosts import HostSpec
from tenure.schemas.http.jobs import JobView
from tenure.schemas.jobs import JobState, Outcome
from tenure.schemas.units import MINUTE
from tenure.services.cli.commands.demo import trainer
from tenure.services.cli.output.phrases import host_and_gpus
from tenure.services.client.client import AsyncClient

HOSTS = (HostSpec("h100-1", gpus=8, cpus=64), HostSpec("h100-2", gpus=8, cpus=64))
# The policy's own delays scale with its window, so this shows in seconds what takes hours.
CONFIG = Config((Budget("language", 50), Budget("vision", 50)), Policy(window=5 * MINUTE))

MIN_RUNTIME_SECONDS = 5
EVALUATION_STEPS = 20
STEPS_AFTER_RESUMING = 10
POLL_SECONDS = 0.05

# These override the home, and may point to the user's real cluster.
CLUSTER_VARIABLES = {"TENURE_URL", "TENURE_KAFKA", "TENURE_DATABASE"}


class Story:
    def __init__(self, client: AsyncClient, folder: Path) -> None:
        self._client = client
        self._folder = folder
        self._narrator = Narrator(client)
        self._output: dict[int, list[str]] = {}
        self._output_tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        decisions = asyncio.create_task(self._narrator.print_decisions())
        try:
            async with self._output_tasks:
                await self._compete()
        finally:
            decisions.cancel()
        await self._check()

    async def _compete(self) -> None:
        (self._folder / "more").touch()
        _heading(
            "1. Vision is idle, so language borrows its half and trains on all 16 GPUs.\n"
            f"   Each job is safe for the minimum runtime that it declares: {MIN_RUNTIME_SECONDS}s."
        )
        for _ in HOSTS:
            await self._submit("language", MIN_RUNTIME_SECONDS)
        await _until(lambda: all(self._output.values()))

        _heading("2. Vision wants 8 GPUs. It gets them when a minimum runtime is over.")
        await self._client.wait(await self._submit("vision", "1h", str(EVALUATION_STEPS)))

        await _until(lambda: any(self._steps(job, "resuming") for job in self._output))
        await asyncio.sleep(STEPS_AFTER_RESUMING * trainer.STEP_SECONDS)
        (self._folder / "more").unlink()

    async def _submit(self, budget: str, min_runtime: float | str, *steps: str) -> int:
        job = await self._client.submit(
            [sys.executable, "-I", trainer.__file__, str(self._folder), *steps],
            gpus=8,
            budget=budget,
            user=f"{budget}0",
            min_runtime=min_runtime,
            folder=self._folder,
        )
        if job.accepted.state is JobState.QUEUED:
            self._narrator.say("scheduler", (await job.why()).reason)
        lines_seen = self._output[job.id] = []
        self._output_tasks.create_task(self._narrator.print_output(job.id, lines_seen))
        return job.id

    async def _check(self) -> None:
        _heading("3. What happened, checked against the cluster's records:")
        jobs = [await self._client.job(job) for job in self._output]
        preempted = [job for job in jobs if job.runs[0].outcome is Outcome.PREEMPTED]
        _confirm(len(preempted) == 1, "one job was preempted, and no more")
        self._check_min_runtime(preempted[0])
        _confirm(all(job.state is JobState.SUCCEEDED for job in jobs), "every job succeeded")

    def _check_min_runtime(self, job: JobView) -> None:
        lasted = (job.runs[0].notice or 0) - job.runs[0].start
        _confirm(
            round(lasted, 3) >= MIN_RUNTIME_SECONDS,
            f"job {job.id} got its notice after {lasted:.1f}s, "
            f"so it had its minimum runtime of {MIN_RUNTIME_SECONDS}s",
        )
        saved, resumed = self._steps(job.id, "got SIGTERM"), self._steps(job.id, "resuming")
        _confirm(
            saved == resumed != [],
            "it came back under the same id, "
            f"and resumed at step {', '.join(resumed)}, where it stopped",
        )

    def _steps(self, job: int, prefix: str) -> list[str]:
        """The training steps in the job's lines that start with `prefix`."""
        return re.findall(rf"^{prefix}.* at step (\d+)", "\n".join(self._output[job]), re.MULTILINE)


async def audit() -> None:
    """Run the real command, which finds the demo's cluster through TENURE_HOME."""
    _heading("4. The audit checks the journal's hashes and rules, and decides every step again:")
    print("   $ tenure audit verify", flush=True)
    command = (sys.executable, "-m", "tenure.services.cli", "audit", "verify")
    env = {name: value for name, value in os.environ.items() if name not in CLUSTER_VARIABLES}
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=subprocess.PIPE)
    report, _ = await process.communicate()
    print(textwrap.indent(report.decode(), "   "), end="")
    _confirm(process.returncode == 0, "the audit passed")


def _heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def _confirm(holds: bool, claim: str) -> None:
    if not holds:
        raise TenureError(f"the demo expected that {claim}. This is a bug: please report it.")
    print(f"   ok: {claim}", flush=True)


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(POLL_SECONDS)


class Narrator:
    """Prints the scheduler's decisions and the jobs' output as they happen."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._began = time.monotonic()
        self._last_printed = (0, 0)  # a decision's step and index

    async def print_decisions(self, follow: bool = True) -> None:
        async for published in self._client.decisions(follow=follow):
            if (place := (published.step, published.index)) > self._last_printed:
                self._last_printed = place
                if line := _describe_decision(published.decision):
                    self.say("scheduler", line)

    async def print_output(self, job: int, lines_seen: list[str]) -> None:
        """Print the job's lines until it ends, and append each to `lines_seen`."""
        unfinished = ""
        async for chunk in self._client.logs(job, follow=True):
            await self.print_decisions(follow=False)  # A job's start comes before its output.
            *lines, unfinished = (unfinished + chunk.data.decode(errors="replace")).split("\n")
            for line in lines:
                self.say(f"job {job}", line)
                lines_seen.append(line)

    def say(self, speaker: str, line: str) -> None:
        print(f"{time.monotonic() - self._began:6.1f}s  {speaker:<9}  {line}", flush=True)


def _describe_decision(decision: d.Decision) -> str | None:
    match decision:
        case d.Place(job=job, run=run, members=members):
            where = " ".join(host_and_gpus(member.host, member.gpus) for member in members)
            return f"place job {job}, run {run}, on {where}: {decision.reason}"
        case d.Reserve(job=job):
            return f"reserve GPUs for job {job}: {decision.reason}"
        case d.Preempt(job=job):
            return f"job {job} is {decision.reason}"
        case d.Requeue(job=job):
            return f"requeue job {job}"
    return None
