"""Heartbeats, and what an acknowledged one proves about the host's runs.

An acknowledgement alone proves nothing about a run: the scheduler may have given the run up, in an
assignment that has not got through. So the agent fetches its assignment after each one. A run that
is still in it was wanted when the heartbeat was sent, and its contact and lease count from then.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tenure.projections.state.assignment import HEARTBEATS_PER_LIMIT
from tenure.schemas.assignment import AssignedRun, Assignment
from tenure.schemas.errors import TenureError
from tenure.schemas.limits import CONTACT_HEARTBEATS
from tenure.schemas.units import SECOND, Millis, seconds
from tenure.services.agent.blocking_call import wait_for_event
from tenure.services.agent.links.link import ControlLink
from tenure.services.agent.reconciler import Watermark
from tenure.services.agent.supervisor.linux import boot_seconds

FIRST_INTERVAL: Millis = SECOND  # The first assignment replaces it with the cluster's.
SHORTEST_INTERVAL: Millis = 20
TIMEOUT_INTERVALS = 5  # A heartbeat with no answer is abandoned after this many.


class Heartbeater:
    """Sends a host's heartbeats. None waits for anything, not even for the one before it."""

    def __init__(
        self, host: str, link: ControlLink, on_acknowledged: Callable[[float], Awaitable[None]]
    ) -> None:
        """`on_acknowledged` gets the time at which the heartbeat was sent, by `boot_seconds`."""
        self._host = host
        self._link = link
        self._on_acknowledged = on_acknowledged
        self._interval = FIRST_INTERVAL
        self._due_now = asyncio.Event()

    def set_interval(self, interval: Millis) -> None:
        interval = max(interval, SHORTEST_INTERVAL)
        if interval < self._interval:
            self.send_now()
        self._interval = interval

    def send_now(self) -> None:
        self._due_now.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._due_now.clear()
                tasks.create_task(self._send())
                await wait_for_event(self._due_now, seconds(self._interval))

    async def _send(self) -> None:
        with suppress(TenureError, TimeoutError):  # The link logs its own outages.
            async with asyncio.timeout(TIMEOUT_INTERVALS * seconds(self._interval)):
                sent_at = boot_seconds()
                await self._link.heartbeat(self._host)
                await self._on_acknowledged(sent_at)


def heartbeat_interval(assignment: Assignment) -> Millis:
    """A run keeps the lease term that it started with, which may be shorter than today's."""
    terms = (run.lease_term for run in assignment.runs if run.lease_term)
    return min([assignment.heartbeat_every, *(term // HEARTBEATS_PER_LIMIT for term in terms)])


def contact_until(sent_at: float, assignment: Assignment) -> float:
    """Until then the scheduler cannot have given up on the host for its silence."""
    return sent_at + CONTACT_HEARTBEATS * seconds(assignment.heartbeat_every)


def confirmed_runs(fresh: Assignment, agent: str, watermark: Watermark) -> tuple[AssignedRun, ...]:
    """The runs of a freshly fetched assignment, unless it is stale or for another agent."""
    is_current = fresh.cluster == watermark.cluster and fresh.step >= watermark.step
    is_ours = fresh.joined is not None and fresh.joined.agent == agent
    return fresh.runs if is_current and is_ours else ()
