"""The faults of a drill. Each is a block in which something is down, and after which it is back."""

import asyncio
import signal
import time
from contextlib import contextmanager

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tenure.streams.topics import Topic
from tests.support.waiting import wait_until


@contextmanager
def until_mended(mend, *arguments):
    """Mend after a failed check too, or every later test of the drill would wait in vain."""
    try:
        yield
    finally:
        mend(*arguments)


def killed(drill, role, number):
    drill.rig.services[role, number].kill()
    return until_mended(drill.rig.start, role, number)


@contextmanager
def leader_killed(drill):
    with killed(drill, "decision", drill.rig.in_charge("decision")):
        yield
        drill.traffic.await_more(drill.traffic.started)


@contextmanager
def leader_frozen(drill):
    frozen = drill.rig.services["decision", drill.rig.in_charge("decision")].process
    frozen.send_signal(signal.SIGSTOP)
    with until_mended(frozen.send_signal, signal.SIGCONT):
        yield
        drill.traffic.await_more(drill.traffic.started)
    drill.rig.in_charge("decision")


@contextmanager
def processor_killed(drill):
    with killed(drill, "processor", drill.rig.in_charge("processor")):
        yield
        step = drill.sql_step()
        wait_until(lambda: drill.sql_step() > step + 10, "the other processor to take over")


@contextmanager
def api_killed(drill):
    with killed(drill, "api", 0):
        yield
        drill.traffic.await_more(drill.traffic.submitted)


@contextmanager
def agents_killed(drill):
    with killed(drill, "agent", 0), killed(drill, "agent", 1):
        yield
        drill.traffic.await_more(drill.traffic.submitted)


@contextmanager
def broker_killed(drill):
    drill.kafka.kill(wait_until(lambda: _journals_leader(drill), "three replicas in sync")[0])
    with until_mended(drill.kafka.start):
        yield
        drill.traffic.await_more(drill.traffic.started)


def postgres_killed(drill):
    drill.postgres.kill()
    return until_mended(drill.postgres.start)


def kafka_down(drill):
    drill.kafka.kill()
    return until_mended(drill.kafka.start)


FAULTS = (
    leader_killed,
    leader_frozen,
    processor_killed,
    api_killed,
    agents_killed,
    broker_killed,
    postgres_killed,
)


def survive(drill, fault):
    """Go through a fault, and give the seconds from its start to the next decision."""
    with fault(drill):
        began = time.monotonic()
        drill.await_decision()
        resumed = time.monotonic() - began
        drill.traffic.await_more(drill.traffic.ticks)
    drill.traffic.await_more(drill.traffic.submitted)
    drill.traffic.await_more(drill.traffic.started)
    return resumed


def _journals_leader(drill):
    async def describe():
        admin = AIOKafkaAdminClient(bootstrap_servers=drill.kafka.address)
        try:
            await admin.start()
            return await admin.describe_topics()
        except KafkaError:
            return []
        finally:
            await admin.close()

    partitions = {topic["topic"]: topic["partitions"][0] for topic in asyncio.run(describe())}
    in_sync = partitions and all(len(each["isr"]) == 3 for each in partitions.values())
    return in_sync and [partitions[Topic.JOURNAL]["leader"]]
