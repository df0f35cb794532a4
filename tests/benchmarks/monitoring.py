"""The CPU that a scrape of a large cluster takes, and what metering adds to each request.

python -m tests.benchmarks.monitoring
"""

import asyncio
import tempfile
import time
from functools import partial
from pathlib import Path

from tenure.projections.sql.database import Database
from tenure.schemas.events import HostJoined
from tenure.schemas.hosts import HostSpec
from tenure.schemas.http.people import Role, TokenView
from tenure.services.api import limits
from tenure.services.api.limits import READ_TIME_BUCKET
from tenure.services.api.replica import follower
from tenure.services.api.transport import metered
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.events import send
from tests.support.api import running_lab

HOSTS, JOBS, ARRAY, REQUESTS = 1000, 100_000, 10_000, 50_000


async def cpu_seconds(work, times=1):
    began = time.thread_time()
    for _ in range(times):
        await work()
    return (time.thread_time() - began) / times


async def measure_scrapes(lab):
    await send(lab.log, [HostJoined(HostSpec(f"g-{n}", 8, 64)) for n in range(HOSTS - 1)])
    for _ in range(JOBS // ARRAY):
        await lab.admin.submit(budget="vision", gpus=4, array=f"1-{ARRAY}")
    await lab.admin.get("decisions")  # The processor shares this thread, and must be done.
    print(f"a first scrape: {await cpu_seconds(lab.server.monitoring.metrics.text):.3f} s")
    print(f"any other: {await cpu_seconds(lab.server.monitoring.metrics.text, 10):.3f} s")


async def measure_metering(backend, metrics):
    limits.REQUESTS_IN_A_BURST = REQUESTS
    for id, method in enumerate(("POST", "GET"), 1000):
        token = TokenView(id, "someone", Role.RESEARCHER, (), 0)
        scope = {"type": "http", "method": method, "query_string": b"", "headers": [], "state": {}}

        async def app(scope, _, send, token=token):
            scope["state"][READ_TIME_BUCKET] = backend.rate_limiter.admit(
                token, None, scope["method"]
            )
            await send({"type": "http.response.start", "status": 200})

        request = partial(metered(app, metrics), scope, None, discard)
        print(f"metering a {method}: {await cpu_seconds(request, REQUESTS) * 1e6:.1f} microseconds")


async def discard(_):
    pass


async def main(folder):
    follower.TIMEOUT_SECONDS = 600
    log, database = await EmbeddedLog.open(folder / "log"), await Database.open(f"{folder}/sql")
    async with running_lab(log, database) as lab:
        await measure_metering(lab.backend, lab.server.monitoring.metrics)
        await measure_scrapes(lab)
    await database.close()
    await log.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
