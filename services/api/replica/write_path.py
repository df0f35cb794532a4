"""The write path: append events to the log, and wait for the steps that decide them."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from tenure.projections.state.assignment import heartbeat_gap
from tenure.projections.state.cluster import Cluster
from tenure.schemas.avro.codec import USAGE_EVENTS
from tenure.schemas.decisions import Decision, Refusal, Refuse
from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.events import Event, JobEvent, UsageEvent
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.schemas.steps import Step
from tenure.schemas.units import seconds
from tenure.services.api.limits import charge_write_quota
from tenure.services.api.replica.follower import THE_LOG, Follower, with_timeout
from tenure.streams.events import encode_event, topic_of
from tenure.streams.topics import Topic

Decisions = tuple[Decision, ...]  # What the core decided for one event.

SAFE_TO_REPEAT = "The request may still take effect, and it is safe to send it again."
EVENTS_AT_ONCE = 1000
# The interval is that between a host's heartbeats, or between its samples.
BATCHES_PER_INTERVAL = 100


class _Inbox:
    """The decisions for a topic's events, by offset.

    It is registered before the append, since a step may be folded before the append returns.
    """

    def __init__(self, topic: Topic) -> None:
        self.topic = topic
        self.decisions: dict[int, Decisions] = {}
        self.updated = asyncio.Event()


class EventWriter:
    def __init__(self, follower: Follower) -> None:
        self._log = follower.log
        self._inboxes: set[_Inbox] = set()
        follower.on_step.append(self._deliver)

    async def send(self, event: Event) -> Decisions:
        """Return the event's decisions once the replica reflects them. Raise if it was refused."""
        (decisions,) = await self.send_all(topic_of(event), [encode_event(event)], SAFE_TO_REPEAT)
        if error := error_in(decisions):
            raise error
        return decisions

    async def send_all(self, topic: Topic, events: Sequence[bytes], advice: str) -> list[Decisions]:
        """Return each encoded event's decisions. After a timeout, `advice` says how to retry."""
        inbox = _Inbox(topic)
        self._inboxes.add(inbox)
        try:
            offsets = await self.append(topic, events)
            while offsets and offsets[-1] not in inbox.decisions:
                inbox.updated.clear()
                # The timeout covers a leader's failover, and restarts while a backlog shrinks.
                async with with_timeout("the decision service", times=2):
                    await inbox.updated.wait()
        except Unavailable as error:
            raise Unavailable(f"{error} {advice}") from error
        finally:
            self._inboxes.discard(inbox)
        return [inbox.decisions[offset] for offset in offsets]

    async def send_in_batches(self, events: Sequence[JobEvent]) -> AsyncIterator[Decisions]:
        """Yield each event's decisions. Other users' events get in between the batches."""
        for start in range(0, len(events), EVENTS_AT_ONCE):
            batch = [encode_event(event) for event in events[start : start + EVENTS_AT_ONCE]]
            for decisions in await self.send_all(Topic.JOBS, batch, SAFE_TO_REPEAT):
                yield decisions

    async def append(self, topic: Topic, events: Sequence[bytes]) -> list[int]:
        """Return the events' offsets once they are in the log, without waiting for decisions."""
        if topic is not Topic.USAGE:  # `UsageWriter` has already charged each sender.
            charge_write_quota(events)
        async with with_timeout(THE_LOG):
            return await self._log.append(topic, events) if events else []

    def _deliver(self, step: Step) -> None:
        if not self._inboxes or step.log != self._log.id:
            return
        by_topic: dict[str, dict[int, Decisions]] = {}
        for intake in step.intakes:
            by_topic.setdefault(intake.topic, {})[intake.offset] = intake.answer
        for inbox in self._inboxes:
            if decisions := by_topic.get(inbox.topic):
                inbox.decisions |= decisions
                inbox.updated.set()


def error_in(decisions: Decisions) -> TenureError | None:
    """The error for a refusal. Repeating what is already done is not one, so retries are safe."""
    first = decisions[0]
    if not isinstance(first, Refuse) or first.refusal is Refusal.REPEATED:
        return None
    kinds = {Refusal.UNKNOWN: NotFound, Refusal.CONFLICT: Conflict, Refusal.FAULT: TenureError}
    return kinds.get(first.refusal, BadInput)(first.reason)


class UsageWriter:
    """Appends heartbeats and samples in batches, since a commit for each would delay the journal.

    After a quiet spell, an event is appended at once. Otherwise it waits for the next batch.
    """

    def __init__(self, writer: EventWriter, cluster: Cluster) -> None:
        self._writer = writer
        self._cluster = cluster
        self._values: list[bytes] = []
        self._appending: asyncio.Task[None] | None = None  # The task that will append `_values`.
        self._next_at = 0.0

    async def append(self, event: UsageEvent) -> None:
        """Return once the event is in the log."""
        charge_write_quota([value := USAGE_EVENTS.encode(event)])
        await asyncio.shield(self._add(value))

    def append_soon(self, event: UsageEvent) -> None:
        """Queue the event without waiting. It is dropped if the log is down."""
        appending = self._add(USAGE_EVENTS.encode(event))
        appending.add_done_callback(lambda task: task.cancelled() or task.exception())

    def _add(self, value: bytes) -> asyncio.Task[None]:
        self._values.append(value)
        self._appending = self._appending or asyncio.create_task(self._append())
        return self._appending

    async def _append(self) -> None:
        config, now = self._cluster.config, asyncio.get_running_loop().time
        await asyncio.sleep(self._next_at - now())
        interval = min(heartbeat_gap(config.policy), config.usage.interval)
        self._next_at = now() + seconds(interval) / BATCHES_PER_INTERVAL
        values, self._values, self._appending = self._values, [], None
        await self._writer.append(Topic.USAGE, values)
