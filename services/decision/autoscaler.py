"""Has a supplier carry out each of the core's grows and shrinks, and tells the core how it went.

A host's orders are carried out in sequence, and different hosts' side by side.
"""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Protocol
from weakref import WeakValueDictionary

from tenure.projections.replica import Replica
from tenure.schemas.config.pools import Tier, TierHost
from tenure.schemas.decisions import Grow, Shrink
from tenure.schemas.errors import TenureError
from tenure.schemas.events import OrderCarriedOut
from tenure.schemas.units import seconds
from tenure.services.decision.clock import Clock
from tenure.services.decision.results import report_result, reported_numbers
from tenure.streams.log import Log
from tenure.streams.topics import Topic

SHRINK_TRIES = 20  # about an hour
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 300.0
# Each has its own, so that no host costs money behind grows that hang.
GROWS_AT_ONCE = 64
SHRINKS_AT_ONCE = 16

logger = logging.getLogger(__name__)


class HostProvider(Protocol):
    """A call that fails raises a `TenureError`. A later leader may repeat any call."""

    async def grow(self, host: TierHost, seconds: float) -> None:
        """Within this time, and never twice for one name."""

    async def keep(self, host: TierHost) -> None:
        """A new leader has found this host, which was grown before."""

    async def shrink(self, host: TierHost) -> None:
        """The host may never have been made."""


class Autoscaler:
    def __init__(self, log: Log, replica: Replica, supplier: HostProvider, now: Clock) -> None:
        self._log = log
        self._cluster = replica.cluster
        self._supplier = supplier
        self._now = now
        self._unread = replica.inputs.get(Topic.HOSTS, 0)
        self._config = self._cluster.config
        self._inherited = list(self._cluster.fleet.grown_hosts.values())
        self._last_taken = 0
        self._waiting: asyncio.Queue[tuple[Grow | Shrink, Tier]] = asyncio.Queue()
        self._turns = WeakValueDictionary[str, asyncio.Lock]()
        self._growing = asyncio.Semaphore(GROWS_AT_ONCE)
        self._shrinking = asyncio.Semaphore(SHRINKS_AT_ONCE)

    def take_up_orders(self) -> None:
        """Call it only while the cluster holds no uncommitted decision."""
        fleet, self._config = self._cluster.fleet, self._cluster.config
        if fleet.last_order > self._last_taken:
            for number, order in sorted(fleet.orders.items()):
                if number > self._last_taken:
                    self._waiting.put_nowait((order, self._tier(order.pool, order.tier)))
            self._last_taken = fleet.last_order

    async def run(self) -> None:
        kept = [TierHost(m.name, m.pool, self._tier(m.pool, m.tier)) for m in self._inherited]
        has_orders = bool(self._cluster.fleet.orders)
        done = (
            await reported_numbers(self._log, self._unread, OrderCarriedOut)
            if has_orders
            else set()
        )
        for host in kept:
            if fault := await _fault_of(self._supplier.keep(host)):
                logger.warning("%s may be lost: %s", host.name, fault, extra={"host": host.name})
        async with asyncio.TaskGroup() as orders:
            while True:
                order, tier = await self._waiting.get()
                if order.number not in done:
                    orders.create_task(self._carry_out(order, tier))

    def _tier(self, pool: str, name: str) -> Tier:
        tier = self._config.pool(pool).tier(name)
        assert tier is not None, "the core keeps a tier while it has hosts or orders"
        return tier

    async def _carry_out(self, order: Grow | Shrink, tier: Tier) -> None:
        names = order.hosts if isinstance(order, Grow) else (order.host,)
        hosts = (TierHost(name, order.pool, tier) for name in names)
        faults = await asyncio.gather(*(self._in_turn(order, host) for host in hosts))
        if fault := next(filter(None, faults), ""):
            logger.warning("order %d, for %s, failed: %s", order.number, ", ".join(names), fault)
        await report_result(self._log, OrderCarriedOut(order.number, fault))

    async def _in_turn(self, order: Grow | Shrink, host: TierHost) -> str:
        async with self._turns.setdefault(host.name, asyncio.Lock()):
            if isinstance(order, Grow):
                return await self._grow(order, host)
            return await self._shrink(host)

    async def _grow(self, order: Grow, host: TierHost) -> str:
        async with self._growing:
            if host.name in self._cluster.hosts or host.name not in self._cluster.fleet.grown_hosts:
                return ""  # It has joined, or has been given up.
            if (left := order.until - self._now()) <= 0:
                return "the time to join had passed before it could be asked for"
            return await _fault_of(self._supplier.grow(host, seconds(left)))

    async def _shrink(self, host: TierHost) -> str:
        pause = FIRST_PAUSE_SECONDS
        for tries in range(1, SHRINK_TRIES + 1):
            host = host._replace(tier=self._tier(host.pool, host.tier.name))  # It may be mended.
            async with self._shrinking:
                fault = await _fault_of(self._supplier.shrink(host))
            if not fault or tries == SHRINK_TRIES:
                break
            if tries == 1:
                logger.warning(
                    "giving %s back failed, and is tried again: %s",
                    host.name,
                    fault,
                    extra={"host": host.name},
                )
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        return fault and f"{fault}, on the last of {SHRINK_TRIES} tries"


async def _fault_of(work: Awaitable[None]) -> str:
    try:
        await work
    except (TenureError, OSError) as error:
        return str(error) or type(error).__name__
    return ""
