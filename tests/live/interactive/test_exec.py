"""`tenure exec`, the client under it, and the credential that each run has."""

import os
import random
import signal
import subprocess
import sys
from threading import Thread

import psutil
import pytest

from tenure.services.client.errors import Denied
from tenure.services.client.exec.process import STDERR, STDOUT, Disconnected
from tenure.services.client.exec_client import ExecClient
from tests.support.live import TENURE, LiveCluster, pretend_config
from tests.support.terminal import Terminal
from tests.support.waiting import wait_until

IDLE = "echo ready; while sleep 0.1; do :; done"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LiveCluster(tmp_path_factory.mktemp("exec"), pretend_config(2)) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    return ExecClient(cluster.url, cluster.token)


@pytest.fixture(scope="module")
def gang(cluster):
    return running(cluster, "--gpus", 16, "--", "sleep", 1000, env={"FLAVOUR": "plum"})


def running(cluster, *arguments, **options):
    job = cluster.submit(*arguments, **options)
    wait_until(lambda: cluster.client.job(job).state == "running")
    return job


def printed(process):
    return b"".join(data for _, data in process.output()).decode()


def test_a_lone_accelerate_launch_under_exec_does_not_end_the_gang(cluster, gang):
    """The worker outlasts several of the watchdog's looks."""
    (cluster.folder / "accelerate-launch").write_text(
        "import subprocess, sys\n"
        "worker = [sys.executable, '-c', 'import time; time.sleep(2)']\n"
        "sys.exit(subprocess.call(worker, env={'ACCELERATE_MIXED_PRECISION': 'no'}))"
    )
    cluster.tenure("exec", gang, "--", sys.executable, "accelerate-launch")
    assert cluster.client.job(gang).state == "running"


def test_exec_runs_in_the_job_on_the_host_that_is_named(cluster, gang):
    line = "echo $TENURE_HOST $TENURE_JOB_ID $FLAVOUR $PWD; cat; echo oops >&2; exit 7"
    words = [TENURE, "exec", str(gang), "--host", "h-2", "--", "sh", "-c", line]
    done = subprocess.run(words, env=cluster.env, input="typed", capture_output=True, text=True)
    assert done.stdout == f"h-2 {gang} plum {cluster.folder}\ntyped"
    assert (done.stderr, done.returncode) == ("oops\n", 7)


def test_exec_has_a_terminal_if_its_caller_has(cluster, gang):
    with Terminal(cluster, "exec", gang, "--", "sh") as terminal:
        wait_until(lambda: terminal.is_raw)
        assert terminal.ask("stty size; echo $TERM").split() == ["30", "100", "xterm"]
        terminal.type("exit 4\r")
        assert terminal.end() == 4


def test_a_failed_exec_says_why(cluster, gang):
    assert "Name one of: h-" in cluster.refusal("exec", gang, "--host", "x", "--", "true")
    assert "'nowhere' was not found" in cluster.refusal("exec", gang, "--", "nowhere")
    assert "cannot be entered" in cluster.refusal("exec", gang, "--folder", "no", "--", "true")
    held = cluster.submit("--hold", "--", "true")
    assert "is not running" in cluster.refusal("exec", held, "--", "true")


def test_a_large_stream_survives_a_restart_in_both_directions(cluster, client, gang):
    sent = random.Random(1).randbytes(5_000_000)
    with client.enter(gang, ["cat"]) as cat:
        Thread(target=lambda: (cat.write(sent), cat.end_input()), daemon=True).start()
        output = cat.output()
        _, first = next(output)
        cluster.kill()
        cluster.start()
        assert first + b"".join(data for _, data in output) == sent
        assert cat.wait() == 0


def test_a_signal_overtakes_input_that_is_not_read(client, gang):
    with client.enter(gang, ["sh", "-c", "echo $A$FLAVOUR >&2; exec sleep 1000"],
                      variables={"A": "a", "FLAVOUR": None}) as sleeper:  # fmt: skip
        Thread(target=sleeper.write, args=(bytes(5_000_000),), daemon=True).start()
        assert next(sleeper.output()) == (STDERR, b"a\n")
        sleeper.signal(signal.SIGUSR1)
        assert sleeper.wait() == 128 + signal.SIGUSR1


def test_a_process_ends_with_its_client(cluster, gang):
    caller = cluster.spawn("exec", gang, "--", "sh", "-c", "echo pid $$; exec sleep 1000")
    pid = int(caller.await_line("pid").split()[1])
    caller.kill()
    wait_until(lambda: not psutil.pid_exists(pid))


def test_only_a_process_that_asks_for_the_stop_signal_gets_it(cluster, client):
    job = running(cluster, "--", "sleep", 1000)
    script = ["sh", "-c", f"trap 'echo saved; exit 5' TERM; exec 2>&-; {IDLE}"]
    task, other = (client.enter(job, script, stop_with_run=each) for each in (True, False))
    assert next(task.output()) == next(other.output()) == (STDOUT, b"ready\n")
    client.cancel(job)
    assert (printed(task), task.wait()) == ("saved\n", 5)
    with pytest.raises(Disconnected):
        next(other.output())


def test_the_main_process_can_be_signalled(cluster, client):
    job = running(cluster, "--", "sh", "-c", f"trap 'exit 9' USR1; {IDLE}")
    wait_until(lambda: cluster.output(job))
    client.signal(job, signal.SIGUSR1)
    assert client.wait(job).exit_code == 9


def test_nobody_else_can_enter_cancel_or_read_a_job(cluster):
    ada, bo = ({"TENURE_TOKEN": cluster.client.create_token(u).secret} for u in ("ada", "bo"))
    job = running(cluster, "--", "sleep", 1000, env=ada)
    for env in (bo, {}):  # The home's token is an administrator's.
        assert "Only its owner" in cluster.refusal("exec", job, "--", "true", env=env)
    assert "Only its owner" in cluster.refusal("forward", job, "0:8888", env=bo)
    assert "may not" in cluster.refusal("cancel", job, env=bo)
    assert "may not" in cluster.refusal("logs", job, env=bo)
    assert cluster.tenure("exec", job, "--", "echo", "in", env=ada).stdout == "in\n"
    cluster.tenure("cancel", job, env=ada)


def test_a_run_has_a_credential_for_itself_alone_while_it_lasts(cluster, client, gang):
    job = running(cluster, "--", "sleep", 1000)

    def inside(*words):
        no_home = {"TENURE_HOME": os.devnull}
        return printed(client.enter(job, list(map(str, words)), variables=no_home))

    assert inside(TENURE, "exec", job, "--", "echo", "nested") == "nested\n"
    assert "valid only for that job" in inside(TENURE, "cancel", gang)
    secret = inside("printenv", "TENURE_RUN_TOKEN").strip()
    own = ExecClient(cluster.url, secret)
    for call in (own.jobs, lambda: own.submit(["true"]), lambda: own.enter(gang, ["true"])):
        with pytest.raises(Denied, match="only for that job"):
            call()
    with pytest.raises(Denied, match="did not issue"):
        ExecClient(cluster.url, secret.replace(f".{job}.", f".{gang}.")).job(gang)
    assert client.prepare(["true"], environment={"TENURE_RUN_TOKEN": secret}).environment == {}

    own.requeue(job)
    wait_until(lambda: client.job(job).run == 2)
    with pytest.raises(Denied, match="is over"):
        own.job(job)
    client.cancel(job)
