"""`tenure shell`, driven through a real terminal."""

import shutil
import socket
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from tenure.services.client.errors import Denied
from tenure.services.client.exec_client import ShellClient
from tenure.services.shell.saved_state import ShellState
from tests.support.live import LiveCluster, pretend_config
from tests.support.terminal import DETACH, Terminal
from tests.support.waiting import wait_until

CONFIG = pretend_config(2, grace="40s") + "[jobs]\nmax_workspace = '3M'\n"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    scratch = {"TMPDIR": str(tmp_path_factory.mktemp("workspaces"))}
    with LiveCluster(tmp_path_factory.mktemp("shells"), CONFIG, env=scratch) as cluster:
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
    found = terminal.expect(r"job (\d+) on (h-\d)")
    return int(found[1]), found[2]


def saved_session(cluster, job):
    saved = ShellClient(cluster.url, cluster.token).saved_shell(job)
    return ShellState.decode(saved.session) if saved else ShellState()


def test_a_preempted_shell_comes_back_on_another_host(cluster):
    with Terminal(cluster, "shell", "work", "--gpus", 8, "--min-runtime", 0, env={"OLD": "1"}) as t:
        job, first_host = started(t)
        t.expect("not protected")
        t.type("mkdir $TENURE_WORKSPACE/src; cd $TENURE_WORKSPACE/src; echo draft > notes\r")
        t.type("head -c 2000000 /dev/urandom > noise; ln -s /bin/sh link; chmod 750 notes\r")
        t.type("export RATE=$'it\\'s\\n3e-4' CUDA_VISIBLE_DEVICES=9; unset OLD; PLAIN=1\r")
        folder, checksum = t.ask("pwd"), t.ask("cksum noise")
        t.type('export LATE=yes; sh -c \'trap "echo kept > last; exit" TERM; echo $((6*7))x; ')
        t.type("while sleep 0.1; do :; done'\r")
        t.expect("42x")

        neighbour = cluster.submit("--gpus", 8, "--", "sleep", 1000)
        cluster.await_state(neighbour, "running")
        cluster.submit("--gpus", 8, "--", "sleep", 1000)
        t.expect(r"closes in \d+s, or when you exit or detach: preempted")
        t.type(DETACH)
        assert t.end() == 0

    cluster.await_state(job, "queued")
    assert not Path(folder).exists()  # What is restored must therefore come from the store.
    with Terminal(cluster, "shell", "work") as t:
        t.expect(f"job {job} is queued: ")
        cluster.tenure("cancel", neighbour)
        t.expect("42x.*Shell work is back.*memory is not kept")
        assert t.ask("echo $TENURE_RUN") == "2"
        assert t.ask("echo $TENURE_HOST") == ({"h-1", "h-2"} - {first_host}).pop()
        assert (t.ask("pwd"), t.ask("cksum noise")) == (folder, checksum)
        assert t.ask("cat notes last; readlink link; stat -c %a notes").split() == [
            *("draft", "kept", "/bin/sh", "750")
        ]
        assert t.ask('echo "$RATE,$LATE,${OLD-unset},$PLAIN"') == "it's\n3e-4,yes,unset,"
        assert t.ask("echo $CUDA_VISIBLE_DEVICES") == "0,1,2,3,4,5,6,7"
        assert "echo draft > notes" in t.ask("history")
        t.type("exit 3\r")
        assert t.end() == 3
    assert [run["outcome"] for run in cluster.job(job)["runs"]] == ["preempted", "finished"]


def test_an_attached_terminal_is_warned_and_follows_its_shell(cluster):
    with Terminal(cluster, "shell", "moving", "--gpus", 1, "--min-runtime", 5, "--grace", 8) as t:
        _, host = started(t)
        t.type("export MARK=here\r")
        t.expect("Protection ends in")
        cluster.tenure("drain", host)
        t.expect("This shell closes in")
        assert t.expect(r"is back, as job \d+ on (h-\d)")[1] != host
        assert t.ask("echo $MARK") == "here"
        assert t.shown.count("Ctrl-\\ detaches") == 1


def test_a_shell_is_warned_again_before_a_longer_protection_ends(cluster):
    with Terminal(cluster, "shell", "longer", "--gpus", 1, "--min-runtime", 20) as t:
        job, _ = started(t)
        t.expect("Protection ends in")
        cluster.client.change(job, min_runtime=26)
        t.expect("Protection ends in")


def test_a_shell_resizes_detaches_and_outlasts_a_restart(cluster):
    with Terminal(cluster, "shell") as t:
        job, _ = started(t)
        assert t.ask("stty size") == "30 100"
        t.resize(50, 132)
        wait_until(lambda: t.ask("stty size") == "50 132")
        t.type("echo $((6*7))x; sleep 1000\r")
        t.expect("42x")
        wait_until(lambda: any(each.name() == "sleep" for each in cluster.processes()))
        t.type("\x03")
        pid = t.ask("echo $$")

        cluster.kill()
        t.expect("out of reach")
        cluster.start()
        wait_until(lambda: t.is_raw)
        assert t.ask("echo $$") == pid
        assert t.shown.count("42x") == 1
        t.type(DETACH)
        t.expect("detached")
        assert (t.end(), t.is_raw) == (0, False)

    with Terminal(cluster, "shell", "--gpus", 1) as t:
        t.expect("keeps the flags that it has.*42x")
        assert t.ask("echo $$") == pid
        cluster.tenure("cancel", job)
        t.expect("This shell closes: cancelled")
        assert t.end() == 1


def test_a_run_that_is_killed_outright_loses_only_what_followed_its_last_save(cluster):
    with Terminal(cluster, "shell", "lost", "--save-every", 0.2) as t:
        job, _ = started(t)
        t.type("cd $TENURE_WORKSPACE; echo small > a; head -c 4000000 /dev/zero > big\r")
        t.expect(r"keeps 3 MB.*Not saved: 'big' \(3.8 MB\)")
        t.type("export DONE=1\r")
        wait_until(lambda: b"DONE" in saved_session(cluster, job).variables)
        workspace, server = t.ask("pwd"), psutil.Process(int(t.ask("echo $PPID")))
        server.suspend()
        shutil.rmtree(Path(workspace).parent)
        server.parent().kill()  # its supervisor
        t.expect("is back.*Not restored: 'big'")
        assert t.ask("ls; cat a; echo $DONE").split() == ["a", "small", "1"]


def test_a_shell_that_has_exited_is_kept_for_its_owner_until_it_is_forgotten(cluster):
    ada, bo = (cluster.client.create_token(user).secret for user in ("ada", "bo"))
    as_ada = {"TENURE_TOKEN": ada}
    with Terminal(cluster, "shell", "kept", env=as_ada) as t:
        job, _ = started(t)
        t.type("echo hers > $TENURE_WORKSPACE/a; exit\r")
        assert t.end() == 0
    archive = ShellClient(cluster.url, ada).saved_shell(job).archive
    for token in (bo, cluster.token):
        with pytest.raises(Denied, match="Only its owner"):
            ShellClient(cluster.url, token).saved_shell(job)
        with pytest.raises(Denied, match="Only its owner"):
            ShellClient(cluster.url, token).piece(job, archive, 0)
    for env, content in (({"TENURE_TOKEN": bo}, ""), (as_ada, "hers")):
        with Terminal(cluster, "shell", "kept", env=env) as t:
            started(t)
            assert t.ask("cat $TENURE_WORKSPACE/* 2>/dev/null") == content
            assert "cancel it first" in cluster.refusal("shell", "--forget", "kept", env=env)
            t.type("exit\r")
            t.end()
    assert "kept" in cluster.tenure("shell", "--list", env=as_ada).stdout
    cluster.tenure("shell", "--forget", "kept", env=as_ada)
    assert ShellClient(cluster.url, ada).shells() == []
    assert [shell.name for shell in ShellClient(cluster.url, bo).shells()] == ["kept"]


def test_a_port_is_forwarded(cluster):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (cluster.folder / "page").write_bytes(page := bytes(range(256)) * 8000)
    with Terminal(cluster, "shell", "web", "-L", f"0:{port}") as t:
        local = t.expect(r"forwarding (127.0.0.1:\d+) ")[1]
        job, _ = started(t)
        t.type(f"{sys.executable} -m http.server -b 127.0.0.1 {port}\r")
        t.expect("Serving HTTP")
        other = cluster.spawn("forward", job, f"0:{port}").await_line("forwarding").split()[1]
        for address in (local, other):
            with build_opener(ProxyHandler({})).open(f"http://{address}/page") as reply:
                assert reply.read() == page
        assert "cannot listen" in cluster.refusal("forward", job, port)


def test_a_shell_says_why_it_waits_and_ctrl_c_withdraws_it(cluster):
    cluster.await_state(cluster.submit("--gpus", 16, "--", "sleep", 1000), "running")
    with Terminal(cluster, "shell", "late", "--gpus", 8) as t:
        job = int(t.expect(r"job (\d+) is queued: \w+")[1])
        t.type("\x03")
        assert t.end() == 130
    assert cluster.job(job)["state"] == "cancelled"
    assert "needs a terminal" in cluster.refusal("shell")
    assert "cannot name a shell" in cluster.refusal("shell", "../x")
    assert "is not a port" in cluster.refusal("shell", "-L", "70000")
