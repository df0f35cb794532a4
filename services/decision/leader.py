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

BACKLOG_SECONDS = 0.5  # Let exits that came during an outage arrive before anything is called late.


class Leader:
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
        self._pulser = LeaderHeartbeatSender(log, replica, self._inbox)
        self._is_new = True  # until its first step
        # The wall clock is read once, so that setting it moves no protection and no promise.
        self._clock_offset = max(wall, replica.cluster.time) - steady_clock()

    async def run(self, supplier: HostProvider | None = None) -> None:
        """With no `supplier`, orders to grow and shrink are left for another leader."""
        liveness = FailureDetector(self._log, self._replica.cluster)
        caller = WebhookSender(self._log, self._replica)
        buyer = supplier and Autoscaler(self._log, self._replica, supplier, self._now)
        async with asyncio.TaskGroup() as tasks:
            if buyer:
                tasks.create_task(buyer.run())
            tasks.create_task(caller.run())
            tasks.create_task(self._inbox.fill(self._log, self._replica.inputs))
            tasks.create_task(liveness.listen())
            tasks.create_task(liveness.watch())
            tasks.create_task(self._pulser.run())
            await self._inbox.wait(BACKLOG_SECONDS)
            while True:
                wake_at = await self._step()
                caller.take_up_calls()
                if buyer:
                    buyer.take_up_orders()
                await self._replica.keep_snapshot()
                await self._inbox.wait(None if wake_at is None else seconds(wake_at - self._now()))

    def _now(self) -> Millis:
        return self._clock_offset + steady_clock()

    async def _step(self) -> Millis | None:
        began, now = _loop_time(), self._now()
        records, faulty = self._faults.next_step(self._inbox.peek())
        try:
            step, wake_at = self._decide(now, records, faulty)
            messages = messages_of(step) if step.intakes or step.cycle else []
        except Exception as error:
            part = error.part if isinstance(error, CoreFault) else CYCLE
            raise self._faults.note(records, faulty, part) from error
        self._inbox.drop(len(step.intakes))
        if messages:
            await self._commit(step, messages)
            self._pulser.count_step(_loop_time() - began)
        return self._faults.after_step(records[: len(step.intakes)], now, wake_at)

    def _decide(
        self, now: Millis, records: list[Record], faulty: set[int]
    ) -> tuple[Step, Millis | None]:
        events = [decode_event(record) for record in records]
        verdict = decide(self._replica.cluster, now, events, self._is_new, faulty)
        intakes = tuple(
            Intake(record.topic.value, record.offset, event, answer)
            for record, event, answer in zip(records, events, verdict.answers, strict=False)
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
            cycle=verdict.cycle,
        )
        return step, verdict.wake_at

    async def _commit(self, step: Step, messages: list[Message]) -> None:
        topic, value, key = messages[0]
        STEPS.share(step, value)
        offsets = await self._writer.commit(messages)
        self._is_new = False
        self._replica.pass_over(step, Record(topic, offsets[0], value, key))
        log_decisions(step)


def _loop_time() -> float:
    return asyncio.get_running_loop().time()


# MERGED: Puts a step's decisions in the service's log: a host's troubles always, and the rest to debug.

logger = logging.getLogger(__name__)

_NOTABLE = frozenset({d.LoseHost, d.Drain, d.Undrain, d.EndRepair, d.Condemn})


def log_decisions(step: Step) -> None:
    tells_all = logger.isEnabledFor(logging.DEBUG)
    for decision in step.decisions():
        if type(decision) in _NOTABLE:
            _tell(logging.INFO, step, decision)
        elif tells_all:
            _tell(logging.DEBUG, step, decision)


def _tell(level: int, step: Step, decision: d.Decision) -> None:
    host = d.host_of(decision) if isinstance(decision, d.AboutHost) else None
    fields = {"step": step.number, "job": getattr(decision, "job", None), "host": host}
    what = (decision.__struct_config__.tag, host or fields["job"])
    logger.log(
        level, "%s: %s", " ".join(map(str, filter(None, what))), decision.reason, extra=fields
    )
