"""Carries out the core's orders to grow and shrink pools, and reports each result to the core.

One host's orders run in sequence. Different hosts' orders run side by side.
"""

import asyncio
import logging
from collections.abc import Awaitable
from itertools import islice
from typing import Protocol
from weakref import WeakValueDictionary

from tenure.projections.replica import Replica
from tenure.schemas.config.pools import Tier, TierHost
from tenure.schemas.decisions import Grow, Shrink
from tenure.schemas.errors import TenureError
from tenure.schemas.events import OrderCarriedOut
from tenure.schemas.system.retry import backoff, retry
from tenure.schemas.units import seconds
from tenure.services.decision.clock import Clock
from tenure.services.decision.results import report_result, reported_numbers
from tenure.streams.log import Log
from tenure.streams.topics import Topic

SHRINK_TRIES = 20  # about an hour
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 300.0
# The limits are separate, so that grows that hang cannot delay a shrink, which saves money.
GROWS_AT_ONCE = 64
SHRINKS_AT_ONCE = 16

logger = logging.getLogger(__name__)


class HostProvider(Protocol):
    """A call that fails raises a `TenureError`. A later leader may repeat any call."""

    async def grow(self, host: TierHost, seconds: float) -> None:
        """Make the host within this time. A repeated call must not make a second."""

    async def keep(self, host: TierHost) -> None:
        """Take over a host that an earlier leader grew."""

    async def shrink(self, host: TierHost) -> None:
        """Give the host back. Its grow may have failed, so it need not exist."""


class Autoscaler:
    def __init__(self, log: Log, replica: Replica, provider: HostProvider, now: Clock) -> None:
        self._log = log
        self._cluster = replica.cluster
        self._provider = provider
        self._now = now
        self._first_unread = replica.inputs.get(Topic.HOSTS, 0)
        self._config = self._cluster.config
        self._inherited = list(self._cluster.fleet.grown_hosts.values())
        self._last_queued = 0
        self._queue: asyncio.Queue[tuple[Grow | Shrink, Tier]] = asyncio.Queue()
        self._host_locks = WeakValueDictionary[str, asyncio.Lock]()
        self._grow_limit = asyncio.Semaphore(GROWS_AT_ONCE)
        self._shrink_limit = asyncio.Semaphore(SHRINKS_AT_ONCE)

    def queue_new_orders(self) -> None:
        """Call this only between steps, so that nothing is bought before it is committed."""
        fleet, self._config = self._cluster.fleet, self._cluster.config
        if fleet.last_order > self._last_queued:
            for number, order in sorted(fleet.orders.items()):
                if number > self._last_queued:
                    self._queue.put_nowait((order, self._tier(order.pool, order.tier)))
            self._last_queued = fleet.last_order

    async def run(self) -> None:
        kept = [TierHost(h.name, h.pool, self._tier(h.pool, h.tier)) for h in self._inherited]
        done: set[int] = set()
        if self._cluster.fleet.orders:
            done = await reported_numbers(self._log, self._first_unread, OrderCarriedOut)
        for host in kept:
            if fault := await _fault_of(self._provider.keep(host)):
                logger.warning("%s may be lost: %s", host.name, fault, extra={"host": host.name})
        async with asyncio.TaskGroup() as orders:
            while True:
                order, tier = await self._queue.get()
                if order.number not in done:
                    orders.create_task(self._carry_out(order, tier))

    def _tier(self, pool: str, name: str) -> Tier:
        tier = self._config.pool(pool).tier(name)
        assert tier is not None, "the core keeps a tier while it has hosts or orders"
        return tier

    async def _carry_out(self, order: Grow | Shrink, tier: Tier) -> None:
        names = order.hosts if isinstance(order, Grow) else (order.host,)
        hosts = (TierHost(name, order.pool, tier) for name in names)
        faults = await asyncio.gather(*(self._carry_out_on(order, host) for host in hosts))
        if fault := next(filter(None, faults), ""):
            logger.warning("order %d, for %s, failed: %s", order.number, ", ".join(names), fault)
        await report_result(self._log, OrderCarriedOut(order.number, fault))

    async def _carry_out_on(self, order: Grow | Shrink, host: TierHost) -> str:
        async with self._host_locks.setdefault(host.name, asyncio.Lock()):
            if isinstance(order, Grow):
                return await self._grow(order, host)
            return await self._shrink(host)

    async def _grow(self, order: Grow, host: TierHost) -> str:
        async with self._grow_limit:
            if host.name in self._cluster.hosts or host.name not in self._cluster.fleet.grown_hosts:
                return ""  # It has joined, or has been given up.
            if (left := order.until - self._now()) <= 0:
                return "its join_timeout passed while it waited behind other grows"
            return await _fault_of(self._provider.grow(host, seconds(left)))

    async def _shrink(self, host: TierHost) -> str:
        async def attempt() -> None:
            # The tier is read afresh, since an operator may have mended its `shrink` command.
            current = host._replace(tier=self._tier(host.pool, host.tier.name))
            async with self._shrink_limit:
                fault = await _fault_of(self._provider.shrink(current))
            if fault:
                about = {"host": host.name}
                logger.warning("giving %s back failed: %s", host.name, fault, extra=about)
                raise TenureError(fault)

        pauses = backoff(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, jitter=0)
        tries = retry(attempt, on=TenureError, pauses=islice(pauses, SHRINK_TRIES - 1))
        fault = await _fault_of(tries)
        return fault and f"{fault}, on the last of {SHRINK_TRIES} tries"


async def _fault_of(work: Awaitable[None]) -> str:
    """Why the work failed, or "" if it did not."""
    try:
        await work
    except (TenureError, OSError) as error:
        return str(error) or type(error).__name__
    return ""
