"""Publishes each budget's current share, use and standing on the compacted topic `tenure.budgets`.

A value is sent soon after a step changes it. All are sent again at each refresh, since use and
standing drift with no step. A refresh also reads the topic back and deletes the keys of budgets
that are gone, so it repairs whatever a crash, a restore or a frozen processor left there.
"""

import logging
import time

import msgspec

from tenure.projections.accounting.standings import shown_pool
from tenure.projections.processors.journal import Processor
from tenure.projections.replica import Replica
from tenure.schemas.errors import TenureError
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.times import wall_clock
from tenure.schemas.units import MINUTE, amount_of, seconds
from tenure.streams.kafka.compacted import CompactedTopic

POLL_SECONDS = 2.0
REFRESH_EVERY = MINUTE  # and more often under a window of less than 7 days
STANDING_DIGITS = 2  # A smaller change of standing waits for the next refresh.

logger = logging.getLogger(__name__)


class BudgetRecord(Frozen, frozen=True):
    """A value of the topic, as JSON. docs/integrators.md describes each field."""

    pool: str
    budget: str
    unit: str
    share: float
    gpus_held: float
    used_gpu_seconds: float
    due_gpu_seconds: float
    standing: float | None
    step: int
    time: float

    @property
    def key(self) -> bytes:
        return f"{self.pool}:{self.budget}".encode()

    def differs_from(self, other: "BudgetRecord | None") -> bool:
        return other is None or self._main_values() != other._main_values()

    def _main_values(self) -> tuple[object, ...]:
        return self.share, self.gpus_held, self.standing and round(self.standing, STANDING_DIGITS)


class BudgetPublisher:
    """Call `publish` every `POLL_SECONDS` while this processor has the journal's partition."""

    def __init__(self, processor: Processor, topic: CompactedTopic) -> None:
        self._processor = processor
        self._topic = topic
        self._sent: dict[bytes, BudgetRecord] = {}
        self._step: int | None = None  # None while the topic cannot be written
        self._refresh_at = 0.0
        self._logged = ""

    def stand_by(self) -> None:
        """Another processor is publishing, so this one's next turn must start with a refresh."""
        self._refresh_at = 0.0

    async def publish(self) -> None:
        is_refresh = time.monotonic() >= self._refresh_at
        # A processor that has just taken over is behind, and must not publish old values.
        replica = await self._processor.replica(catch_up=is_refresh)
        if not is_refresh and self._step in (None, replica.head.step):
            return
        records, self._step = _records_of(replica), replica.head.step
        if is_refresh:
            interval = min(REFRESH_EVERY, replica.cluster.config.policy.scaled(REFRESH_EVERY))
            self._refresh_at = time.monotonic() + seconds(interval)
        try:
            await (self._refresh(records) if is_refresh else self._send_changes(records))
            self._logged = ""
        except TenureError as error:  # Nothing in Tenure needs this topic, so SQL goes on.
            self._step = None
            if str(error) != self._logged:
                logger.warning("budgets are not published for now: %s", error)
            self._logged = str(error)

    async def _refresh(self, records: dict[bytes, BudgetRecord]) -> None:
        await self._topic.ensure_exists()
        self._sent = {}
        await self._send_changes(records)
        await self._topic.write(dict.fromkeys(await self._topic.keys() - records.keys()))

    async def _send_changes(self, records: dict[bytes, BudgetRecord]) -> None:
        changed = {k: each for k, each in records.items() if each.differs_from(self._sent.get(k))}
        values = {key: msgspec.json.encode(each) for key, each in changed.items()}
        await self._topic.write(dict.fromkeys(self._sent.keys() - records.keys()) | values)
        self._sent = {key: changed.get(key) or self._sent[key] for key in records}


def _records_of(replica: Replica) -> dict[bytes, BudgetRecord]:
    """By key, for the pools that have hosts or can grow, or else for the default pool."""
    cluster, records = replica.cluster, []
    now = max(wall_clock(), cluster.time)
    names = [pool.name for pool in cluster.pools_for(gpus=1)] or [DEFAULT_POOL]
    for pool in (shown_pool(cluster, name) for name in names):
        for budget in cluster.config.budgets:
            account = pool.ledger.accounts[budget.name]
            record = BudgetRecord(
                pool=pool.name,
                budget=budget.name,
                unit=pool.unit.lower(),
                share=float(account.share),
                gpus_held=amount_of(account.used.rate),
                used_gpu_seconds=account.used_seconds(now),
                due_gpu_seconds=account.due_seconds(now),
                standing=account.standing(now) if account.due.rate else None,
                step=replica.head.step,
                time=seconds(now),
            )
            records.append(record)
    return {record.key: record for record in records}
