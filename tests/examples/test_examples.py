"""The examples, against `tenure up` on a real broker and PostgreSQL."""

import asyncio
import json
import os
import re

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from tests.docs.manual import PAGES
from tests.support.examples import EXAMPLES, launch, run_example, subscribe
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import PATIENCE_SECONDS


async def answers_to_json(kafka, records, count):
    """The first admissions and refusals after these records are sent, all without Avro."""
    servers = {"bootstrap_servers": kafka.bootstrap}
    topic, answers = f"{kafka.prefix}tenure.decisions.json", []
    reading = AIOKafkaConsumer(topic, isolation_level="read_committed", **servers)
    async with asyncio.timeout(PATIENCE_SECONDS), reading, AIOKafkaProducer(**servers) as producer:
        await reading.position(*reading.assignment())
        for record in records:
            await producer.send_and_wait(f"{kafka.prefix}tenure.jobs", record.encode())
        while len(answers) < count:
            decision = json.loads((await reading.getone()).value)
            answers += [decision] if decision["type"] in ("admit", "refuse") else []
    return answers


def check_a_launcher_with_no_avro(lab, kafka):
    (script,) = (each for each in PAGES["integrators.md"].code("sh", "") if "job_submitted" in each)
    shown = re.search(r"^\{.*", script, re.MULTILINE)[0]
    records = [shown.replace('"gpus"', '"gpu"'), "{", shown, shown]
    typo, garbage, admit, again = asyncio.run(answers_to_json(kafka, records, len(records)))
    assert (typo["refusal"], typo["user"], typo["key"]) == ("unreadable", "user1", "sweep-8")
    assert "Did you mean gpus?" in typo["reason"] and garbage["refusal"] == "unreadable"
    assert (again["refusal"], again["job"]) == ("repeated", admit["job"])
    job = lab.await_state(admit["job"], "succeeded")
    assert (job["gpus"], job["min_runtime"], lab.output(job["id"])) == (2, 600, "hi\n")
    lab.tenure("audit", "verify")


def test_a_launcher_learns_its_outcome_and_a_subscriber_sees_it(tmp_path, kafka, postgres):
    env = {"TENURE_KAFKA": kafka.bootstrap, "TENURE_KAFKA_PREFIX": kafka.prefix}
    config = pretend_config(budgets={"vision": 1})
    with LiveCluster(tmp_path, config, flags=["--database", postgres], env=env) as lab:

        def submit(key, *arguments):
            return launch("--user", "vision0", "--key", key, *arguments, env=lab.env, cwd=tmp_path)

        job = ["--gpus", "2", "--wait", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES >> ran"]
        for done in (submit("a", *job), submit("a", *job)):
            assert (done.returncode, done.stdout) == (0, "1\n")
        assert (tmp_path / "ran").read_text() == "0,1\n"
        assert lab.job(1)["user"] == "vision0"

        failed = submit("b", "--wait", "false")
        assert (failed.returncode, failed.stdout) == (1, "2\n")
        assert "belongs to job 1" in submit("a", "true").stderr
        assert "no budget 'nowhere'" in submit("c", "--budget", "nowhere", "true").stderr
        assert "gpus" in submit("d", "--gpus", str(2**64), "true").stderr
        assert "Check --kafka" in submit("e", "--kafka", "127.0.0.1:port", "true").stderr

        with subscribe("--only", "Finish", env=lab.env) as lines:
            first = next(lines)
        assert "Finish job 1" in first
        with subscribe("--only", "Finish", "--after", first.split()[0], env=lab.env) as lines:
            assert "Finish job 2" in next(lines)
        stale = run_example("subscriber.py", "--after", "9999", env=lab.env)
        assert not stale.stdout and "no such offset" in stale.stderr

        check_a_launcher_with_no_avro(lab, kafka)


def test_a_wrong_prefix_is_named(kafka):
    env = os.environ | {"TENURE_KAFKA": kafka.bootstrap, "TENURE_KAFKA_PREFIX": kafka.prefix}
    for arguments in (["subscriber.py"], ["launcher.py", "--user", "ada", "--key", "k", "true"]):
        assert f"no topic {kafka.prefix}tenure.decisions" in run_example(*arguments, env=env).stderr


def test_the_examples_for_kafka_do_without_tenure():
    for path in (EXAMPLES / name for name in ("launcher.py", "subscriber.py", "wire.py")):
        assert not re.search(r"^\s*(from|import) tenure", path.read_text(), re.MULTILINE)
