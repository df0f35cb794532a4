"""One drill, with each fault once. `python -m tests.benchmarks.failover` repeats and times them."""

import hashlib
import re

import pytest

from tenure.schemas.decisions import Refusal
from tenure.schemas.limits import MAX_EVENT_BYTES
from tenure.streams.events import INPUT_CODECS
from tenure.streams.topics import Topic
from tests.failover.drill import Drill
from tests.failover.faults import FAULTS, kafka_down, survive
from tests.failover.traffic import SHORT
from tests.support.storage.records import read_all
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def drill(tmp_path_factory):
    with Drill(tmp_path_factory.mktemp("drill")) as drill:
        yield drill


@pytest.mark.parametrize("fault", FAULTS)
def test_jobs_flow_through_a_fault(drill, fault):
    survive(drill, fault)


@pytest.mark.parametrize("topic", INPUT_CODECS)
def test_bad_events_are_refused_with_a_reason(drill, topic):
    good = drill.with_log(lambda log: read_all(log, topic))[0].value
    bad = {
        b"\x00garbage": "does not start with C3 01",
        good[:2] + bytes(8) + good[10:]: "that this version knows",
        good[:-1]: "does not follow",
        good + bytes(MAX_EVENT_BYTES): "over the limit",
    }
    *unreadable, duplicate = drill.intakes_of(topic, [*bad, good])

    for intake, (value, reason) in zip(unreadable, bad.items(), strict=True):
        (refusal,) = intake.answer
        assert refusal.refusal is Refusal.UNREADABLE and reason in refusal.reason
        assert intake.event.sha256 == hashlib.sha256(value).hexdigest()
    (refusal,) = duplicate.answer
    assert refusal.refusal is Refusal.REPEATED and refusal.reason
    drill.traffic.await_more(drill.traffic.started)


def test_bad_heartbeats_are_dropped_with_a_reason(drill):
    leader = drill.rig.services["decision", drill.rig.active_copy("decision")]

    def logged():  # A new leader hears only what comes after it has begun to listen.
        drill.with_log(lambda log: log.append(Topic.USAGE, [b"garbage", bytes(MAX_EVENT_BYTES)]))
        drill.await_decision()
        return re.search("tenure.usage .* does not start with C3 01", leader.output)

    wait_until(logged, "the leader to say why")


def test_with_kafka_down_submit_says_how_to_retry_and_jobs_go_on(drill):
    command = ["--", "sh", "-c", SHORT, "retried"]
    with kafka_down(drill):
        failed = drill.rig.tenure("submit", *command, check=False)
        drill.traffic.await_more(drill.traffic.ticks)
    drill.await_decision()

    (key,) = re.findall(r"--key=\w+", failed.stderr)
    drill.traffic.acknowledged["retried"] = drill.rig.submit_until_answered(key, *command)
    assert failed.returncode != 0 and "Kafka" in failed.stderr


def test_in_the_end_no_job_was_lost_or_ran_twice_and_the_records_agree(drill):
    drill.verify()
