"""A failover drill: three brokers, PostgreSQL and two of each service, with jobs flowing."""

import asyncio
import json
import uuid
from contextlib import ExitStack, aclosing, suppress

from tenure.projections.sql import tables
from tenure.schemas.avro.codec import STEPS
from tenure.schemas.errors import Unavailable
from tenure.schemas.events import CancelRequested
from tenure.streams.events import encode_event
from tenure.streams.journal import is_barrier
from tenure.streams.kafka.log import KafkaLog
from tenure.streams.topics import Topic
from tests.failover.traffic import Traffic
from tests.support.production_cluster import ProductionCluster
from tests.support.servers import LocalKafka, LocalPostgres
from tests.support.waiting import PATIENCE_SECONDS, until, wait_until

POLL_SECONDS = 0.1


class Drill:
    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        with ExitStack() as stack:
            self.postgres = stack.enter_context(LocalPostgres())
            self.kafka = stack.enter_context(LocalKafka(brokers=3))
            rig = ProductionCluster(
                self._folder, self.kafka.address, self.postgres.address, copies=2
            )
            self.rig = stack.enter_context(rig)
            self.traffic = stack.enter_context(Traffic(self.rig))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def await_decision(self):
        """Wait until an event that is sent from now on has been decided."""
        probe = encode_event(CancelRequested(job=0, by=uuid.uuid4().hex))
        self.intakes_of(Topic.JOBS, [probe])

    def intakes_of(self, topic, values):
        """Write these records, and return the journal's entry for each."""
        return self.with_log(lambda log: _intakes(log, topic, values))

    def with_log(self, use):
        async def attempt():
            with suppress(Unavailable):
                log = await KafkaLog.open(self.rig.settings)
                try:
                    return await use(log)
                finally:
                    await log.close()
            await asyncio.sleep(POLL_SECONDS)
            return None

        return asyncio.run(until(attempt, "Kafka to answer"))

    def sql_step(self):
        return self.rig.sql_rows("position")[0]["step"]

    def verify(self):
        """Let the jobs end, check that each ran once and SQL is right, and return their number."""
        acknowledged = self.traffic.finish()
        jobs = json.loads(self.rig.tenure("jobs", "--all", "--json").stdout)
        assert sorted(job["id"] for job in jobs) == sorted(acknowledged.values())
        assert {job["state"] for job in jobs} == {"succeeded"}
        assert self.traffic.marks() == dict.fromkeys(acknowledged, "run 1\n")

        audit = self.rig.audit()
        wait_until(lambda: self.sql_step() >= audit["steps"], "SQL to catch up")
        kept = self._projections()
        assert len(kept["jobs"]) == len(kept["runs"]) == len(acknowledged)
        self.rig.tenure("rebuild")
        assert self._projections() == kept
        assert not self._tracebacks()
        return len(acknowledged)

    def _tracebacks(self):
        return [path for path in self._folder.glob("*.log") if "Traceback" in path.read_text()]

    def _projections(self):
        return {table.name: self.rig.sql_rows(table.name) for table in tables.PROJECTIONS}


async def _intakes(log, topic, values):
    start = await log.end(Topic.JOURNAL)
    offsets, found = await log.append(topic, values), {}
    batches = log.follow({Topic.JOURNAL: start})
    async with asyncio.timeout(PATIENCE_SECONDS), aclosing(batches):
        while not found.keys() >= set(offsets):
            steps = [STEPS.decode(r.value) for r in await anext(batches) if not is_barrier(r)]
            found |= {i.offset: i for step in steps for i in step.intakes if i.topic == topic}
    return [found[offset] for offset in offsets]
