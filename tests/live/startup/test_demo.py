"""The demo checks its own claims. These tests check that it prints them, and cleans up."""

import asyncio
import socket

import pytest
from aiokafka.admin import AIOKafkaAdminClient

from tests.support.servers import query
from tests.support.waiting import wait_until

STORY = (
    "place job 1, run 1",
    "starting at step 0",
    "scheduler  job 3 waits for 8 GPUs",
    "is preempted for job 3: ",
    "saved a checkpoint",
    "resuming from the checkpoint",
    "ok: every job succeeded",
    "ok: the audit passed",
    "tenure up &",
)


@pytest.fixture
def machine(new_cluster, tmp_path):
    """A machine with no cluster. The demo must leave no file or process on it."""
    (temporary := tmp_path / "temporary").mkdir()
    machine = new_cluster(env={"TMPDIR": str(temporary)})
    yield machine
    wait_until(lambda: not machine.processes(), "the demo's processes to end")
    assert list(temporary.iterdir()) == [] and not machine.home.exists()


def assert_story_in_order(output):
    for words in STORY:
        _, found, output = output.partition(words)
        assert found, words


async def topics(bootstrap):
    admin = AIOKafkaAdminClient(bootstrap_servers=bootstrap)
    await admin.start()
    try:
        return await admin.list_topics()
    finally:
        await admin.close()


def test_it_tells_its_story_and_keeps_away_from_the_users_cluster(machine):
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        url = f"http://127.0.0.1:{theirs.getsockname()[1]}"
        done = machine.tenure("demo", env={"TENURE_URL": url, "TENURE_TOKEN": "theirs"})
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    assert_story_in_order(done.stdout)


def test_on_kafka_and_postgresql_it_removes_what_it_made(machine, kafka_server, postgres):
    flags = "--kafka", kafka_server, "--database", postgres
    done = machine.tenure("demo", *flags, env={"TENURE_KAFKA_TIMEOUT": "60"})
    assert f"Kafka at {kafka_server}" in done.stdout
    assert_story_in_order(done.stdout)
    assert query(postgres, "SELECT 1 FROM pg_database WHERE datname LIKE 'tenure_demo%'") == []
    wait_until(lambda: "tenure_demo" not in str(asyncio.run(topics(kafka_server))), "no topic")


def test_an_interrupt_ends_its_jobs_too(machine):
    demo = machine.spawn("demo")
    demo.await_line("2.")
    assert demo.stop() == 130
    assert "Traceback" not in demo.output
