"""Simulated agents, in a process of their own. They say all that real ones say, and run nothing.

Each has its own token and connections, and the real agent's link, heart and sender of samples.
"""

import asyncio
import multiprocessing
import resource
from contextlib import contextmanager
from functools import partial

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.events import HostJoined
from tenure.schemas.hosts import HostSpec
from tenure.schemas.http.people import Role, TokenRequest
from tenure.schemas.system.retry import retry
from tenure.schemas.units import seconds
from tenure.schemas.usage import RunUsage
from tenure.services.agent.heartbeat import Heartbeater
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.usage.sampler import SampleSender
from tenure.services.client.client import AsyncClient
from tenure.services.client.home import Home
from tests.support.waiting import POLL_SECONDS, wait_until

LABEL = "kind=simulated"
GPUS_HELD = 6  # of each host's 8, so that the debug lane has its room and no job is left waiting
JOINS_AT_ONCE = 100
GIB = 2**30


class SimulatedAgent:
    def __init__(self, name, link):
        self.has_sampled = asyncio.Event()
        self._name, self._link = name, link
        self._heartbeater = Heartbeater(name, link, on_acknowledged=lambda sent: asyncio.sleep(0))
        self._sender = SampleSender(name, link)

    async def join(self):
        spec = HostSpec(self._name, 8, 64, agent=self._name, labels=(LABEL,))
        await self._link.join(HostJoined(spec))

    async def run(self, delay):
        await asyncio.sleep(delay)
        self._assign(await retry(partial(self._link.assignment, self._name)))
        tasks = (
            self._heartbeater.run(),
            self._sender.run(),
            self._sample(),
            self._poll_attach_requests(),
        )
        await asyncio.gather(self._link.follow({self._name: self._assign}), *tasks)

    def _assign(self, assignment):
        assert assignment.runs, f"{self._name} holds no run"
        self._assignment = assignment
        self._heartbeater.set_interval(assignment.heartbeat_every)

    async def _sample(self):
        while True:
            span = self._assignment.usage.interval
            self._sender.add([_busy(run, span) for run in self._assignment.runs])
            self.has_sampled.set()
            await asyncio.sleep(seconds(span))

    async def _poll_attach_requests(self):
        while True:
            await retry(partial(self._link.attach_requests, self._name, after=0))


def _busy(run, span):
    return RunUsage(run.job, run.run, span, (90,) * len(run.gpus), 0, 60 * GIB, 8 * span, 200 * GIB)


async def _tokens_for(names, database_url):
    database = await Database.open(database_url)
    made = await Tokens(database).create_all([TokenRequest(name, Role.AGENT) for name in names])
    await database.close()
    return made


async def _serve(url, token, tokens, spread, started):
    agents = [SimulatedAgent(each.user, ApiLink(url, each.secret)) for each in tokens]
    async with AsyncClient(url, token) as admin:
        for first in range(0, len(agents), JOINS_AT_ONCE):
            await asyncio.gather(*(agent.join() for agent in agents[first:][:JOINS_AT_ONCE]))
        await admin.submit(["train"], array=range(len(agents)), gpus=GPUS_HELD, labels=LABEL)
        while await admin.jobs(states=["queued"]):
            await asyncio.sleep(POLL_SECONDS)
    async with asyncio.TaskGroup() as tasks:
        for place, agent in enumerate(agents):
            tasks.create_task(agent.run(spread * place / len(agents)))
        await agents[-1].has_sampled.wait()
        started.set()


def _main(*arguments):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(_serve(*arguments))


@contextmanager
def crowd(cluster, names, spread):
    """The agents start over `spread` seconds, since real hosts do not keep time with each other."""
    database_url = cluster.env.get("TENURE_DATABASE", Home(cluster.home).database_file)
    tokens = asyncio.run(_tokens_for(names, database_url))
    context = multiprocessing.get_context("spawn")
    started = context.Event()
    process = context.Process(
        target=_main, args=(cluster.url, cluster.token, tokens, spread, started)
    )
    process.start()
    try:
        wait_until(lambda: started.is_set() or not process.is_alive(), "the agents", patience=600)
        yield
        assert process.is_alive(), "a simulated agent failed"
    finally:
        process.kill()
        process.join()
