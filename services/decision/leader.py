"""The leader's loop: take in events, call the core, and commit what it decided as one step."""

import asyncio
import logging

from tenure.projections.replica import Replica
from tenure.schemas import decisions as d
from tenure.schemas.avro.codec import STEPS
from tenure.schemas.steps import Intake, Step
from tenure.schemas.units import Millis, seconds
from tenure.services.decision.autoscaler import Autoscaler, HostProvider
from tenure.services.decision.clock import steady_clock
from tenure.services.decision.core_faults import FaultIsolator
from tenure.services.decision.failure_detector import FailureDetector
from tenure.services.decision.inbox import Inbox
from tenure.services.decision.leader_heartbeat import LeaderHeartbeatSender
from tenure.services.decision.webhooks import WebhookSender
from tenure.services.policy.core import CYCLE, POLICY_VERSION, CoreFault, decide
from tenure.streams.events import decode_event
from tenure.streams.journal import messages_of
from tenure.streams.log import Log, Message, Record, Writer

# A new leader waits this long for its first event. Otherwise it might call a run overdue whose exit
# was reported during the outage.
BACKLOG_SECONDS = 0.5

# These are always logged. Other decisions are logged only at the debug level.
_NOTABLE = frozenset(
    {d.LoseHost, d.Drain, d.Undrain, d.EndRepair, d.EndCheck, d.NoteFailures, d.Condemn}
)

logger = logging.getLogger(__name__)


class Leader:
    """Leads for one epoch. After a failure its replica must be dropped: it may be mid-step."""

    def __init__(
        self,
        log: Log,
        writer: Writer,
        replica: Replica,
        epoch: int,
        wall: Millis,
        faults: FaultIsolator,
    ) -> None:
        self._log = log
        self._writer = writer
        self._replica = replica
        self._epoch = epoch
        self._faults = faults
        self._inbox = Inbox()
        self._heartbeat = LeaderHeartbeatSender(log, replica, self._inbox)
        self._is_new = True  # until its first step
        # The wall clock is read only once, so that setting it shifts no deadline.
        self._clock_offset = max(wall, replica.cluster.time) - steady_clock()

    async def run(self, provider: HostProvider | None = None) -> None:
        """With no `provider`, orders to grow and shrink are left for another leader."""
        failure_detector = FailureDetector(self._log, self._replica.cluster)
        webhooks = WebhookSender(self._log, self._replica)
        autoscaler = provider and Autoscaler(self._log, self._replica, provider, self._now)
        async with asyncio.TaskGroup() as tasks:
            if autoscaler:
                tasks.create_task(autoscaler.run())
            tasks.create_task(webhooks.run())
            tasks.create_task(self._inbox.fill(self._log, self._replica.inputs))
            tasks.create_task(failure_detector.listen())
            tasks.create_task(failure_detector.watch())
            tasks.create_task(self._heartbeat.run())
            await self._inbox.wait(BACKLOG_SECONDS)
            while True:
                wake_at = await self._step()
                webhooks.queue_new_calls()
                if autoscaler:
                    autoscaler.queue_new_orders()
                await self._replica.keep_snapshot()
                await self._inbox.wait(None if wake_at is None else seconds(wake_at - self._now()))

    def _now(self) -> Millis:
        return self._clock_offset + steady_clock()

    async def _step(self) -> Millis | None:
        """Decide and commit one step. Returns when the core wants the next, if no event comes."""
        began, now = _loop_time(), self._now()
        records, faulty = self._faults.next_step(self._inbox.peek())
        try:
            step, wake_at = self._decide(now, records, faulty)
            messages = messages_of(step) if step.intakes or step.cycle else []
        except Exception as error:
            part = error.part if isinstance(error, CoreFault) else CYCLE
            raise self._faults.note_failure(records, faulty, part) from error
        self._inbox.drop(len(step.intakes))
        if messages:
            await self._commit(step, messages)
            self._heartbeat.count_step(_loop_time() - began)
        return self._faults.after_step(records[: len(step.intakes)], now, wake_at)

    def _decide(
        self, now: Millis, records: list[Record], faulty: set[int]
    ) -> tuple[Step, Millis | None]:
        events = [decode_event(record) for record in records]
        decided = decide(self._replica.cluster, now, events, self._is_new, faulty)
        intakes = tuple(
            Intake(record.topic.value, record.offset, event, answer)
            for record, event, answer in zip(records, events, decided.answers, strict=False)
        )
        head = self._replica.head
        step = Step(
            number=head.step + 1,
            previous=head.hash,
            epoch=self._epoch,
            time=now,
            policy_version=POLICY_VERSION,
            log=self._log.id,
            intakes=intakes,
            cycle=decided.cycle,
        )
        return step, decided.wake_at

    async def _commit(self, step: Step, messages: list[Message]) -> None:
        topic, value, key = messages[0]
        STEPS.share(step, value)
        offsets = await self._writer.commit(messages)
        self._is_new = False
        self._replica.pass_over(step, Record(topic, offsets[0], value, key))
        _log_decisions(step)


def _loop_time() -> float:
    return asyncio.get_running_loop().time()


def _log_decisions(step: Step) -> None:
    for decision in step.decisions():
        level = logging.INFO if type(decision) in _NOTABLE else logging.DEBUG
        if logger.isEnabledFor(level):
            host = d.host_of(decision) if isinstance(decision, d.AboutHost) else None
            job = getattr(decision, "job", None)
            what = f"{decision.__struct_config__.tag} {host or job or ''}".strip()
            fields = {"step": step.number, "job": job, "host": host}
            logger.log(level, "%s: %s", what, decision.reason, extra=fields)
