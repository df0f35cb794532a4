"""A write: append events, wait until steps have taken them in, and give the decisions."""

import asyncio
from collections.abc import Sequence

from tenure.projections.state.assignment import heartbeat_gap
from tenure.projections.state.cluster import Cluster
from tenure.schemas.avro.codec import USAGE_EVENTS
from tenure.schemas.decisions import Decision, Refusal, Refuse
from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.events import Event, UsageEvent
from tenure.schemas.steps import Step
from tenure.schemas.units import seconds
from tenure.services.api.errors import Conflict, NotFound
from tenure.services.api.limits import charge_write_quota
from tenure.services.api.replica.follower import THE_LOG, Follower, with_timeout
from tenure.streams.events import encode_event, topic_of
from tenure.streams.topics import Topic

Decisions = tuple[Decision, ...]

SAFE_TO_REPEAT = "The request may still take effect, and it is safe to send it again."
EVENTS_AT_ONCE = 1000  # so that other people's events get between them
BATCHES_PER_INTERVAL = 100  # between two of one host's heartbeats, or of its samples


class _Inbox:
    """A topic's answers by offset. It opens before the append, which a step may overtake."""

    def __init__(self, topic: Topic) -> None:
        self.topic = topic
        self.answers: dict[int, Decisions] = {}
        self.news = asyncio.Event()


class EventWriter:
    def __init__(self, follower: Follower) -> None:
        self._log = follower.log
        self._inboxes: set[_Inbox] = set()
        follower.on_step.append(self._deliver)

    async def ask(self, event: Event) -> Decisions:
        """Return once the replica shows the event's effect. Raise if it was refused."""
        (answer,) = await self.ask_all(topic_of(event), [encode_event(event)], SAFE_TO_REPEAT)
        if error := error_in(answer):
            raise error
        return answer

    async def ask_all(self, topic: Topic, events: Sequence[bytes], advice: str) -> list[Decisions]:
        """Each encoded event's answer. `advice` tells the caller how to retry."""
        inbox = _Inbox(topic)
        self._inboxes.add(inbox)
        try:
            offsets = await self.tell(topic, events)
            while offsets and offsets[-1] not in inbox.answers:
                inbox.news.clear()
                # Long enough for a follower to take over, and anew while a backlog shrinks.
                async with with_timeout("the decision service", times=2):
                    await inbox.news.wait()
        except Unavailable as fault:
            raise Unavailable(f"{fault} {advice}") from fault
        finally:
            self._inboxes.discard(inbox)
        return [inbox.answers[offset] for offset in offsets]

    async def tell(self, topic: Topic, events: Sequence[bytes]) -> list[int]:
        """Return once the events are in the log."""
        if topic is not Topic.USAGE:  # Those come in batches, and each sender has been charged.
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
            if answers := by_topic.get(inbox.topic):
                inbox.answers |= answers
                inbox.news.set()


def error_in(answer: Decisions) -> TenureError | None:
    """Asking for what is so already is no error: that is what makes a retry safe."""
    first = answer[0]
    if not isinstance(first, Refuse) or first.refusal is Refusal.REPEATED:
        return None
    kinds = {Refusal.UNKNOWN: NotFound, Refusal.CONFLICT: Conflict, Refusal.FAULT: TenureError}
    return kinds.get(first.refusal, BadInput)(first.reason)


class UsageWriter:
    """After a quiet spell an event goes at once. Any other waits for the next batch."""

    def __init__(self, asker: EventWriter, cluster: Cluster) -> None:
        self._asker = asker
        self._cluster = cluster
        self._values: list[bytes] = []
        self._appending: asyncio.Task[None] | None = None  # of those values
        self._next_at = 0.0

    async def tell(self, event: UsageEvent) -> None:
        """Return once it is in the log."""
        charge_write_quota([value := USAGE_EVENTS.encode(event)])
        await asyncio.shield(self._add(value))

    def tell_soon(self, event: UsageEvent) -> None:
        """Nothing waits for it, and it is dropped if the log is down."""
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
        await self._asker.tell(Topic.USAGE, values)
