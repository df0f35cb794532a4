"""The real host agent on a simulated machine, linked through the API or through the log."""

import asyncio

from tenure.schemas.assignment import Launch
from tenure.schemas.errors import TenureError, Unavailable
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.host import HostAgent
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.link import RunNotFound, unwrap_task_error
from tenure.services.agent.links.log_link import LogLink
from tenure.services.agent.runs.run import AgentContext
from tenure.services.api.hosts.agents import assignment_after
from tests.faults.log import SimulatedLog
from tests.faults.machine import SlowIoThreads
from tests.faults.network import LATEST_SECONDS


class SimulatedApiLink(ApiLink):
    """It uses the real long poll. What the API would only relay goes straight to the log."""

    refusal = ""

    def __init__(self, machine, log, api):
        self._node, self._api = machine.node, api
        self._relay = LogLink(log, self)

    async def assignment(self, host, after=None, wait=0):
        def handler(backend):
            return assignment_after(backend, host, after, wait)

        return await self._api.request(self._node, handler, wait + 3)

    async def launch_details(self, host, job):
        return await self._api.request(self._node, lambda backend: _launch(backend, host, job))

    async def join(self, event):
        await self._relayed().join(event)

    async def heartbeat(self, host):
        await self._relayed().heartbeat(host)

    async def report(self, report):
        await self._relayed().report(report)

    def _relayed(self):
        if not self._api.is_up:
            raise Unavailable("the API is down")
        return self._relay


async def _launch(backend, host, id):
    def placed():
        job = backend.cluster.jobs.get(id)
        return job if job and job.run and host in job.run.hosts else None

    if not placed():
        await backend.follower.sync()
    if not (job := placed()):
        raise RunNotFound(f"job {id} is not assigned to {host}")
    return Launch(job.request.user, job.request.command, None)


async def run_agent(machine, broker, api, through_the_log):
    world, node = machine.world, machine.node
    log = SimulatedLog(broker, node)
    link = SimulatedApiLink(machine, log, api)
    if through_the_log:
        link = LogLink(log, link)
    context = AgentContext(link, SlowIoThreads(world), machine, AccountMode.SHARED)
    agent = HostAgent(machine.spec, machine.folder, context)
    agent.open()

    def deliver(assignment):
        if not through_the_log and world.chance(3 * world.noise):  # The log keeps its order.
            world.note("assignment repeated late", machine.name)
            world.loop.call_later(world.log_uniform(0.5, LATEST_SECONDS), agent.assign, assignment)
        machine.assignment = assignment
        agent.assign(assignment)

    try:
        with unwrap_task_error():
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(agent.run())
                tasks.create_task(link.follow({machine.name: deliver}))
    except TenureError as error:  # It exits, and is started again as systemd would.
        world.note("agent gave up", error)
        node.kill(1)
