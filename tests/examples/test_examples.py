"""The examples, against `tenure up` on a real broker and PostgreSQL."""

import os
import re

from tests.support.examples import EXAMPLES, launch, run_example, subscribe
from tests.support.live import LiveCluster, pretend_config


def test_a_launcher_learns_its_outcome_and_a_subscriber_sees_it(tmp_path, kafka, postgres):
    env = {"TENURE_KAFKA": kafka.bootstrap, "TENURE_KAFKA_PREFIX": kafka.prefix}
    with LiveCluster(tmp_path, pretend_config(), flags=["--database", postgres], env=env) as lab:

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


def test_a_wrong_prefix_is_named(kafka):
    env = os.environ | {"TENURE_KAFKA": kafka.bootstrap, "TENURE_KAFKA_PREFIX": kafka.prefix}
    for arguments in (["subscriber.py"], ["launcher.py", "--user", "ada", "--key", "k", "true"]):
        assert f"no topic {kafka.prefix}tenure.decisions" in run_example(*arguments, env=env).stderr


def test_the_examples_for_kafka_do_without_tenure():
    for path in (EXAMPLES / name for name in ("launcher.py", "subscriber.py", "wire.py")):
        assert not re.search(r"^\s*(from|import) tenure", path.read_text(), re.MULTILINE)
