"""The faults of a drill. Each is a block during which something is down."""

import asyncio
import signal
import time
from contextlib import contextmanager

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tenure.streams.topics import Topic
from tests.support.waiting import wait_until


@contextmanager
def restored_after(restore, *arguments):
    """Restore after a failed check too, or every later test of the drill would time out."""
    try:
        yield
    finally:
        restore(*arguments)


def killed(drill, role, number):
    drill.rig.services[role, number].kill()
    return restored_after(drill.rig.start, role, number)


@contextmanager
def leader_killed(drill):
    with killed(drill, "decision", drill.rig.active_copy("decision")):
        yield
        drill.traffic.await_more(drill.traffic.started)


@contextmanager
def leader_frozen(drill):
    frozen = drill.rig.services["decision", drill.rig.active_copy("decision")].process
    frozen.send_signal(signal.SIGSTOP)
    with restored_after(frozen.send_signal, signal.SIGCONT):
        yield
        drill.traffic.await_more(drill.traffic.started)
    drill.rig.active_copy("decision")


@contextmanager
def processor_killed(drill):
    with killed(drill, "processor", drill.rig.active_copy("processor")):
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
    drill.kafka.kill(wait_until(lambda: _journal_broker(drill), "three replicas in sync")[0])
    with restored_after(drill.kafka.start):
        yield
        drill.traffic.await_more(drill.traffic.started)


def postgres_killed(drill):
    drill.postgres.kill()
    return restored_after(drill.postgres.start)


def kafka_down(drill):
    drill.kafka.kill()
    return restored_after(drill.kafka.start)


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
    """Go through a fault, and return the seconds from its start to the next decision."""
    with fault(drill):
        began = time.monotonic()
        drill.await_decision()
        resumed = time.monotonic() - began
        drill.traffic.await_more(drill.traffic.ticks)
    drill.traffic.await_more(drill.traffic.submitted)
    drill.traffic.await_more(drill.traffic.started)
    return resumed


def _journal_broker(drill):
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
