"""Shells that are suspended by a real CRIU, and driven through a real terminal. It needs root."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.criu import path_with_criu
from tests.support.live import LiveCluster, pretend_config
from tests.support.terminal import Terminal
from tests.support.waiting import wait_until

SHELL = "--gpus", 1, "--min-runtime", 0
COUNTER = "(exec > count; n=0; while sleep 0.01; do echo $((++n)); done) &"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    env = {"TMPDIR": str(tmp_path_factory.mktemp("workspaces")), "PATH": path_with_criu()}
    config = pretend_config(2, grace="60s")
    with LiveCluster(tmp_path_factory.mktemp("shells"), config, env=env) as cluster:
        yield cluster


@pytest.fixture
def cluster(running):
    yield running
    for job in running.client.jobs():
        running.client.cancel(job.id)
        running.client.wait(job.id)
    for host in running.client.hosts():
        running.client.undrain(host.name)


def started(terminal):
    """The job, its host and the other host."""
    job, host = terminal.expect(r"job (\d+) on (h-\d)").groups()
    terminal.type("cd $TENURE_WORKSPACE\r")
    return int(job), host, ({"h-1", "h-2"} - {host}).pop()


def test_a_python_prompt_comes_back_on_another_host_with_its_variables(cluster):
    with Terminal(cluster, "shell", "kept", *SHELL) as t:
        job, first, second = started(t)
        workspace = Path(t.ask("pwd"))
        t.type(f"export RATE=3; PLAIN=1; {COUNTER}\r{sys.executable} -q\r")
        t.expect(">>> ")
        t.type("import os; secret = os.urandom(4).hex(); print('<' + secret + '>')\r")
        secret = t.expect(r"<(\w{8})>")[1]

        cluster.client.drain(second)
        cluster.client.drain(first)
        t.expect("is being suspended")
        cluster.await_state(job, "queued")
        assert not workspace.parent.exists()  # So the files must come from the store.
        terminals = [os.openpty() for _ in range(4)]  # Its terminal's number may be taken.
        cluster.client.undrain(second)
        t.expect(f"on {second}, with its programs and their memory")
        for ends in terminals:
            os.close(ends[0]), os.close(ends[1])
        t.type("print('<' + secret + '>'); exit()\r")
        t.expect(f"<{secret}>.*# ")
        assert t.ask("echo $TENURE_HOST $TENURE_RUN $PLAIN") == f"{second} 2 1"

        # This time bash is at its prompt.
        cluster.client.undrain(first)
        cluster.client.drain(second)
        t.expect(f"on {first}, with its programs and their memory")
        wait_until(lambda: t.ask("echo $TENURE_HOST $TENURE_RUN") == f"{first} 3")
        size = (workspace / "count").stat().st_size
        wait_until(lambda: (workspace / "count").stat().st_size > size, "it to count on")
        t.type("kill %1; wait\r")
        counted = t.ask("cat count").split()
        assert counted == [str(n + 1) for n in range(len(counted))]
        t.type("export LATE=4; exit 3\r")
        assert t.end() == 3

    with Terminal(cluster, "shell", "kept") as t:
        t.expect("with its workspace, folder and variables")
        assert t.ask("echo $RATE $LATE; tail -n 1 count") == f"3 4\n{counted[-1]}"
        assert "PLAIN=1" in t.ask("history")


def test_a_shell_that_cannot_be_dumped_has_its_grace_and_keeps_its_files(cluster, tmp_path):
    with (
        socket.create_server(str(tmp_path / "socket"), family=socket.AF_UNIX) as outside,
        Terminal(cluster, "shell", "tied", *SHELL) as t,
    ):
        _, first, second = started(t)
        t.type(f"{sys.executable} -q\r")
        t.expect(">>> ")
        t.type(f"import socket; s = socket.socket(1); s.connect('{tmp_path}/socket'); 6 * 7\r")
        t.expect(r"42\s+>>> ")
        with outside.accept()[0]:
            cluster.client.drain(first)
            t.expect("could not be suspended.*closes in")
        t.type("open('late', 'w').write(str(s.fileno() > 0)); exit()\r")
        t.expect("# ")
        t.type("exit\r")
        t.expect(f"on {second}, with its workspace, folder and variables")
        assert t.ask("cat late") == "True"


def test_a_shell_that_cannot_be_restored_keeps_its_files(cluster, tmp_path):
    with Terminal(cluster, "shell", "stranded", *SHELL) as t:
        job, first, second = started(t)
        t.type(f"echo draft > notes; export RATE=3; exec 7> {tmp_path}/local\r")
        assert t.ask("cat notes") == "draft"
        cluster.client.drain(second)
        cluster.client.drain(first)
        cluster.await_state(job, "queued")
        (tmp_path / "local").unlink()
        cluster.client.undrain(second)
        t.expect(f"on {second}, with its workspace.*suspended, but not restored")
        assert t.ask("cat notes; echo $RATE") == "draft\n3"


def test_a_shell_is_suspended_though_ssh_has_a_session_and_has_left_a_program(cluster):
    (config := cluster.folder / "ssh").write_text(cluster.tenure("ssh-config").stdout)
    ssh = "-F", config, "edited.tenure"
    job = int(cluster.tenure("shell", "edited", "--detach", *SHELL).stdout)
    with Terminal(cluster, *ssh, program="ssh") as t:
        first = t.ask("echo $TENURE_HOST")
        start = "cd $TENURE_WORKSPACE; echo kept > f; nohup sleep 1000 > log 2>&1 < /dev/null &"
        subprocess.run(["ssh", *ssh, start], check=True)
        t.type("sleep 1000 &\r")
        t.ask("true")
        cluster.client.drain(first)
        assert t.end() == 255
    check = ["ssh", *ssh, "cat $TENURE_WORKSPACE/f"]
    assert subprocess.run(check, stdout=subprocess.PIPE).stdout == b"kept\n"
    first_run, second_run = cluster.client.job(job).runs
    assert first_run.suspended and second_run.restored
