"""Tells what the scheduler decides and what jobs write, as it happens."""

import time

from tenure.schemas import decisions as d
from tenure.services.cli.phrases import host_and_gpus, preemption
from tenure.services.client.async_client import AsyncClient


class Narrator:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._began = time.monotonic()
        self._last_told = (0, 0)  # a decision's step and index

    def chapter(self, text: str) -> None:
        print(f"\n{text}", flush=True)

    def aside(self, line: str) -> None:
        self._tell("scheduler", line)

    async def tell_decisions(self, follow: bool = True) -> None:
        async for published in self._client.decisions(follow=follow):
            if (place := (published.step, published.index)) > self._last_told:
                self._last_told = place
                if line := _line(published.decision):
                    self._tell("scheduler", line)

    async def tell_output(self, job: int, heard: list[str]) -> None:
        """Until the job ends. Each line is added to `heard` once it is told."""
        unfinished = ""
        async for chunk in self._client.logs(job, follow=True):
            await self.tell_decisions(follow=False)  # Output can outrun the decision behind it.
            *lines, unfinished = (unfinished + chunk.data.decode(errors="replace")).split("\n")
            for line in lines:
                self._tell(f"job {job}", line)
                heard.append(line)

    def _tell(self, speaker: str, line: str) -> None:
        print(f"{time.monotonic() - self._began:6.1f}s  {speaker:<9}  {line}", flush=True)


def _line(decision: d.Decision) -> str | None:
    match decision:
        case d.Place(job=job, run=run, members=members):
            where = " ".join(host_and_gpus(member.host, member.gpus) for member in members)
            return f"place job {job}, run {run}, on {where}: {decision.reason}"
        case d.Reserve(job=job):
            return f"reserve GPUs for job {job}: {decision.reason}"
        case d.Preempt(job=job):
            return f"preempt job {job} {preemption(decision.reason)}"
        case d.Requeue(job=job):
            return f"requeue job {job}"
    return None
