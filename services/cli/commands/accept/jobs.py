"""Submits the jobs of `cuda_job.py` to the throwaway cluster, and waits for what they do."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, Unpack

from tenure.schemas.http.hosts import HostView
from tenure.schemas.http.jobs import JobView
from tenure.schemas.http.protocol import Conflict
from tenure.schemas.jobs import JobState
from tenure.schemas.options.declarations import JobOptions
from tenure.services.cli.commands.accept import cuda_job
from tenure.services.client.calls.jobs import has_ended
from tenure.services.client.client import AsyncClient

T = TypeVar("T")

PROGRAM = (sys.executable, "-I", "-S", cuda_job.__file__)
PATIENCE_SECONDS = 120
POLL_SECONDS = 0.1
LINES_SHOWN = 3
# Jobs get no other variable, so that their output can hold no secret.
PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "NCCL_")


class Failed(Exception):
    """The check was tried, and the message says what went wrong."""


class Jobs:
    def __init__(self, client: AsyncClient, folder: Path, account: str) -> None:
        self.client = client
        self.stop_file = folder / "stop"  # Jobs that work or rest end once it exists.
        self._folder = folder
        self._account = account

    async def host(self) -> HostView:
        (host,) = await self.client.hosts()
        return host

    async def submit(
        self, *arguments: object, before: tuple[str, ...] = (), **options: Unpack[JobOptions]
    ) -> int:
        """`before` is a command that starts the program, such as `env`."""
        own = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
        options = {"folder": self._folder, "environment": own, "user": self._account, **options}
        return (await self.client.submit([*before, *PROGRAM, *map(str, arguments)], **options)).id

    async def start(self, action: str, mib: int, **options: Unpack[JobOptions]) -> int:
        """Submits a job that works or rests, and returns once it has computed on its GPU."""
        job = await self.submit(action, mib, self.stop_file, **options)

        async def is_ready() -> bool:
            await self.alive(job)
            return "ready" in await self.client.output(job)

        await self.until(is_ready, "a job to compute on its GPU")
        return job

    async def alive(self, job: int) -> JobView:
        if has_ended(view := await self.client.job(job)):
            raise Failed(await self.describe_end(view))
        return view

    async def ended(self, job: int) -> JobView:
        async def has_it_ended() -> JobView | None:
            return view if has_ended(view := await self.client.job(job)) else None

        return await self.until(has_it_ended, "a job to end")

    async def result(self, job: int) -> str:
        """The standard output of a job that must succeed."""
        if (view := await self.ended(job)).state is not JobState.SUCCEEDED:
            raise Failed(await self.describe_end(view))
        chunks = [each async for each in self.client.logs(job, follow=True)]
        return b"".join(each.data for each in chunks if each.stream == "stdout").decode()

    async def describe_end(self, job: JobView) -> str:
        output = b"".join([each.data async for each in self.client.logs(job.id, follow=True)])
        last = output.decode(errors="replace").splitlines()[-LINES_SHOWN:]
        return " ".join([f"a job {job.state}: {job.reason}.", *map(str.strip, last)])

    async def until(self, probe: Callable[[], Awaitable[T | None]], what: str) -> T:
        """Returns the probe's first true value."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not (value := await probe()):
                    await asyncio.sleep(POLL_SECONDS)
                return value
        host = await self.host()
        state = ": ".join(filter(None, (host.state, host.reason)))
        raise Failed(f"it waited {PATIENCE_SECONDS}s for {what}. The host is {state}")

    async def clear(self) -> None:
        """Ends every job. They would otherwise outlive their check, and the cluster too."""
        for job in await self.client.jobs():
            with suppress(Conflict):  # It has just ended.
                await self.client.cancel(job.id)
            await self.ended(job.id)
        self.stop_file.unlink(missing_ok=True)
