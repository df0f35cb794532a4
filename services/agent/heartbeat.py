"""Says that a host is alive. It waits on nothing else, not even on the heartbeat before."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tenure.projections.state.assignment import HEARTBEATS_PER_LIMIT
from tenure.schemas.assignment import AssignedRun, Assignment
from tenure.schemas.errors import TenureError
from tenure.schemas.units import SECOND, Millis, seconds
from tenure.services.agent.blocking_call import wait_for_event
from tenure.services.agent.links.link import ControlLink
from tenure.services.agent.reconciler import RunId, Watermark
from tenure.services.agent.supervisor.linux import boot_seconds

FIRST_PACE: Millis = SECOND  # until an assignment gives the cluster's
FASTEST_PACE: Millis = 20
GIVE_UP_AFTER_BEATS = 5


class Heartbeater:
    def __init__(
        self, host: str, link: ControlLink, taken: Callable[[float], Awaitable[None]]
    ) -> None:
        """`taken` is given the boot time at which each heartbeat that got through was sent."""
        self._host = host
        self._link = link
        self._taken = taken
        self._pace = FIRST_PACE
        self._hurried = asyncio.Event()

    def set_pace(self, every: Millis) -> None:
        if FASTEST_PACE < self._pace > every:
            self.hurry()
        self._pace = max(every, FASTEST_PACE)

    def hurry(self) -> None:
        self._hurried.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as beats:
            while True:
                self._hurried.clear()
                beats.create_task(self._beat())
                await wait_for_event(self._hurried, seconds(self._pace))

    async def _beat(self) -> None:
        with suppress(TenureError, TimeoutError):  # The link tells of its own faults.
            async with asyncio.timeout(GIVE_UP_AFTER_BEATS * seconds(self._pace)):
                sent = boot_seconds()
                await self._link.heartbeat(self._host)
                await self._taken(sent)


# MERGED: When a host's leases are renewed. The supervisors end the runs whose leases are not.
# MERGED:
# MERGED: A heartbeat that is taken is not enough: the scheduler may have given up on the run already, and
# MERGED: the news may not be getting through. So the agent then fetches its assignment afresh. A run that
# MERGED: is still in it was the scheduler's when that heartbeat was sent, and its lease counts from then.


def heartbeat_pace(assignment: Assignment) -> Millis:
    """A run keeps the term that it started with, though the cluster's limit may have grown."""
    gaps = (run.lease_term // HEARTBEATS_PER_LIMIT for run in assignment.runs if run.lease_term)
    return min([assignment.heartbeat_every, *gaps])


def renewable(fresh: Assignment, agent: str, floor: Watermark) -> list[RunId]:
    return [RunId(run.job, run.run) for run in still_held(fresh, agent, floor) if run.lease_term]


def still_held(fresh: Assignment, agent: str, floor: Watermark) -> tuple[AssignedRun, ...]:
    is_current = fresh.cluster == floor.cluster and fresh.step >= floor.step
    if not is_current or fresh.joined is None or fresh.joined.agent != agent:
        return ()
    return fresh.runs
