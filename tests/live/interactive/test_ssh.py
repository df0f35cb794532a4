"""OpenSSH's own clients and rsync, from a laptop that reaches a live cluster over TLS."""

import os
import random
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tenure.services.agent.exec.ssh.server import is_ours_or_remote
from tests.support.live import LiveCluster, pretend_config
from tests.support.network import certify
from tests.support.servers import free_ports
from tests.support.terminal import Terminal
from tests.support.waiting import PATIENCE_SECONDS, wait_until

FETCH = Path(__file__).parents[3] / "deploy/local/ssh-tools"
NOISE = random.Random(0).randbytes(3_000_000)  # more than any window on the way
# It stands in for Docker, and marks what it runs.
RUNTIME = f"""#!{sys.executable} -S
import os, sys
words = sys.argv[1:]
if words[0] in ("run", "exec"):
    name, *command = words[next(i for i, w in enumerate(words) if i and w[0] != "-") :]
    os.execvpe(command[0], command, os.environ | {{"PATH": os.defpath, "INSIDE": words[0]}})
"""


class Laptop(LiveCluster):
    """A user who has logged in and saved `tenure ssh-config`. ssh gets no TENURE_ variable."""

    def __init__(self, head, user):
        super().__init__(head.folder.with_name(f"{user}'s 100% laptop"), env={"PATH": head.path})
        token = head.tenure("token", "create", user, "--budget", "lab").stdout
        self.tenure("login", head.url, "--ca-file", head.folder / "self.pem", typed=token)
        self.config = head.folder / f"{user}.ssh"
        self.config.write_text(self.tenure("ssh-config").stdout)
        self.plain = {"PATH": head.path, "HOME": str(self.folder)}

    def start_program(self, program, *arguments, env=None):
        config = ("-e", f"ssh -F {self.config}") if program == "rsync" else ("-F", self.config)
        if program in ("scp", "sftp"):  # Debian's would look for ssh only in /usr/bin.
            config += "-S", "ssh"
        return subprocess.Popen(
            [program, *map(str, (*config, *arguments))],
            env=self.plain | (env or {}),
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def run(self, *command, typed=b"", env=None):
        with self.start_program(*command, env=env) as process:
            output, errors = process.communicate(typed, PATIENCE_SECONDS)
        assert b"Traceback" not in errors, errors.decode()
        return process.returncode, output, errors.decode()

    def quietly(self, *command, **options):
        """The output of a command that must succeed, with no prompt or warning."""
        code, output, errors = self.run(*command, **options)
        assert (code, errors) == (0, ""), errors
        return output.decode().strip()

    def refused(self, *command):
        code, output, errors = self.run(*command)
        assert code != 0 and not output
        return errors

    @contextmanager
    def connected(self, *arguments):
        """An ssh whose command has started, and copies its input."""
        with self.start_program("ssh", *arguments, "echo ready; exec cat") as ssh:
            try:
                assert ssh.stdout.readline() == b"ready\n", ssh.stderr.read()
                yield ssh
            finally:
                ssh.kill()


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    path = subprocess.run([FETCH], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    programs = tmp_path_factory.mktemp("programs")
    (programs / "docker").write_text(RUNTIME)
    (programs / "docker").chmod(0o755)
    flags = "--port", free_ports(1), "--tls-cert", "self.pem", "--tls-key", "self.key"
    folder, env = tmp_path_factory.mktemp("ssh") / "head", {"PATH": f"{programs}:{path}"}
    head = LiveCluster(folder, pretend_config(2, grace="4s"), flags=flags, env=env)
    head.path = path
    address = "-addext", "subjectAltName=IP:127.0.0.1"
    certify(folder, "self", *address, "-addext", "keyUsage=digitalSignature,keyCertSign")
    with head:
        assert head.url.startswith("https://")
        yield head


@pytest.fixture(scope="module")
def ann(head, tmp_path_factory):
    """She has the shell "Work", whose folder is `shell_folder`."""
    ann = Laptop(head, "ann")
    ann.env |= {name: value for name, value in head.env.items() if name.endswith("_MARK")}
    ann.shell_folder = tmp_path_factory.mktemp("project")
    env = {"TMPDIR": str(tmp_path_factory.mktemp("workspaces")), "RATE": "3e-4"}
    flags = "--detach", "--gpus", 1, "--min-runtime", 0
    ann.shell = int(ann.tenure("shell", "Work", *flags, cwd=ann.shell_folder, env=env).stdout)
    head.await_state(ann.shell, "running")
    return ann


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        yield listener


def test_a_command_has_the_runs_folder_and_variables_and_its_own_streams_and_code(ann):
    command = "pwd >&2; echo $RATE $TENURE_JOB_ID ${TENURE_WORKSPACE##*/} >&2; cat; exit 7"
    code, output, errors = ann.run("ssh", "Work.tenure", command, typed=NOISE)
    assert (code, errors) == (7, f"{ann.shell_folder}\n3e-4 {ann.shell} workspace\n")
    assert output == NOISE
    assert ann.tenure("exec", ann.shell, "--", "pwd").stdout == f"{ann.shell_folder}\n"


def test_a_command_ends_once_nobody_reads_its_output(ann):
    with ann.start_program("ssh", "Work.tenure", "yes") as ssh:
        assert ssh.stdout.readline() == b"y\n"
        ssh.stdout.close()
        try:
            assert ssh.wait(PATIENCE_SECONDS) == 128 + signal.SIGPIPE
        finally:
            ssh.kill()


def test_a_terminal_has_its_size_and_keys_and_leaves_background_programs_running(ann):
    with Terminal(ann, "-F", ann.config, "Work.tenure", program="ssh") as t:
        assert t.ask("stty size; echo $TERM") == "30 100\nxterm"
        t.resize(41, 132)
        wait_until(lambda: t.ask("stty size") == "41 132", "the new size")
        t.type("sh -c 'echo $((6*7))x; exec sleep 1000'\r")
        t.expect("42x")
        t.type("\x03")
        t.expect(r"\^C.*[$#] ")
        t.type("sleep 1000 &\r")
        background = psutil.Process(int(t.ask("echo $!")))
        t.type("exit 3\r")
        assert t.end() == 3
    assert background.status() == psutil.STATUS_SLEEPING


def test_scp_sftp_and_rsync_copy_both_ways(ann):
    (source := ann.folder / "code/deep").mkdir(parents=True)
    (source / "a b.bin").write_bytes(NOISE)
    (source / "a b.bin").chmod(0o750)
    ann.quietly("scp", "-rp", "code", "Work.tenure:by-scp")
    ann.quietly("rsync", "-a", "code/", "Work.tenure:by-rsync")
    ann.quietly("scp", "-r", "Work.tenure:by-rsync", "back-by-scp")
    ann.quietly("rsync", "-a", "Work.tenure:by-scp/", "back-by-rsync")
    copies = [*ann.shell_folder.glob("by-*/deep/*"), *ann.folder.glob("back-*/deep/*")]
    assert [(f.read_bytes() == NOISE, f.stat().st_mode & 0o777) for f in copies] == 4 * [(1, 0o750)]

    batch = b"pwd\nrename by-scp moved\nln -s moved link\nls link/deep\n"
    shown = ann.quietly("sftp", "-b", "-", "Work.tenure", typed=batch)
    assert f"directory: {ann.shell_folder}\n" in shown and "link/deep/a b.bin" in shown
    assert (ann.shell_folder / "link").readlink() == Path("moved")


def test_ports_are_forwarded_by_number_and_through_socks_and_none_is_opened(ann, server):
    port = server.getsockname()[1]
    local = free_ports(2)
    flags = "-L", f"{local}:localhost:{port}", "-D", local + 1, "-R", f"0:localhost:{port}"
    with ann.connected(*flags, "Work.tenure") as ssh:
        with socket.create_connection(("127.0.0.1", local)) as near, server.accept()[0] as far:
            near.sendall(b"ping")
            near.shutdown(socket.SHUT_WR)
            assert far.recv(9, socket.MSG_WAITALL) == b"ping"
            far.sendall(b"pong")
            assert near.recv(4, socket.MSG_WAITALL) == b"pong"
        with socket.create_connection(("127.0.0.1", local + 1)) as near:
            near.sendall(b"\4\1" + port.to_bytes(2) + socket.inet_aton("127.0.0.1") + b"\0")
            with server.accept()[0] as far:
                far.sendall(b"socks")
                assert near.recv(13, socket.MSG_WAITALL)[8:] == b"socks"
        assert b"-R is refused" in ssh.stderr.readline()


def test_nothing_is_forwarded_to_another_accounts_server(server, monkeypatch):
    with socket.create_connection(server.getsockname()) as connection:
        assert is_ours_or_remote(connection)
        monkeypatch.setattr(os, "geteuid", lambda: 54321)
        assert not is_ours_or_remote(connection)


def test_an_agent_is_forwarded_and_nothing_is_left_after_the_connection(ann, tmp_path_factory):
    env = {"SSH_AUTH_SOCK": str(tmp_path_factory.mktemp("a") / "s")} | ann.plain
    with subprocess.Popen(["ssh-agent", "-Da", env["SSH_AUTH_SOCK"]], env=env) as agent:
        try:
            wait_until(Path(env["SSH_AUTH_SOCK"]).exists, "the agent")
            add = "ssh-keygen -qt ed25519 -N '' -C laptop-key -f key && ssh-add -q key"
            subprocess.run(add, shell=True, env=env, cwd=ann.folder, check=True)
            command = "ssh-add -l; echo $SSH_AUTH_SOCK; echo $PPID"
            key, path, pid = ann.quietly("ssh", "-A", "Work.tenure", command, env=env).splitlines()
        finally:
            agent.kill()
    assert "laptop-key" in key
    wait_until(lambda: not psutil.pid_exists(int(pid)), "the server to end")
    assert not Path(path).parent.exists()


def test_another_user_gets_nothing(head, ann, server):
    bob, shell = Laptop(head, "bob"), f"{ann.shell}.tenure"
    (bob.folder / "file").touch()
    assert "you have no shell" in bob.refused("ssh", "Work.tenure", "touch intruded")
    for command in (
        ("ssh", shell, "touch intruded"),
        ("scp", "file", f"{shell}:intruded"),
        ("rsync", "file", f"{shell}:intruded"),
        ("ssh", "-N", "-L", f"{free_ports(1)}:localhost:{server.getsockname()[1]}", shell),
    ):
        assert "the job is ann's" in bob.refused(*command)
    assert not (ann.shell_folder / "intruded").exists()


def test_in_a_container_commands_go_inside_and_files_keep_its_paths(head, ann, tmp_path):
    for folder in ("data", "weights", "job"):
        (tmp_path / folder).mkdir()
    mounts = "--mount", f"{tmp_path}/data:/in", "--mount", f"{tmp_path}/weights:/in/weights:ro"
    flags = "--name", "boxed", "--image", "image", "--runtime", "docker", *mounts
    job = ann.submit(*flags, "--", "sleep", 1000, cwd=tmp_path / "job")
    head.await_state(job, "running")
    assert ann.quietly("ssh", "boxed.tenure", "echo $INSIDE") == "exec"

    (ann.folder / "file").write_text("text")
    puts = "here", "/in/there", "/in/weights/no", f"{tmp_path}/outside", "../outside"
    batch = "".join(f"-put file {shlex.quote(path)}\n" for path in puts).encode()
    (tmp_path / "weights/kept").touch()
    changes = "rm {}", "rename {} moved", "chmod 0 {}", "mkdir {}.d", "ln -s here {}.link"
    batch += "".join(f"-{each.format('/in/weights/kept')}\n" for each in changes).encode()
    _, _, errors = ann.run("sftp", "-b", "-", "boxed.tenure", typed=batch)
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {"job/here", "data/there", "weights/kept"}
    assert errors.count("Permission denied") == 3 + len(changes)
    ann.tenure("cancel", job)


def test_a_connection_outlasts_a_restart_of_the_cluster(head, ann):
    with ann.connected("Work.tenure") as ssh:
        head.kill()
        head.start()
        assert ssh.communicate(b"still here", PATIENCE_SECONDS) == (b"still here", b"")


def test_after_a_preemption_ssh_says_why_then_waits_and_finds_the_files_on_the_next_host(head, ann):
    first = ann.quietly("ssh", "Work.tenure", "echo kept > $TENURE_WORKSPACE/f; echo $TENURE_HOST")
    second = ({"h-1", "h-2"} - {first}).pop()
    with ann.connected("Work.tenure") as ssh:
        head.client.drain(second)
        head.client.drain(first)
        assert ssh.wait(PATIENCE_SECONDS) == 255
        assert re.search(rf"tenure: .*(run 1 is over|{first})", ssh.stderr.read().decode())
    head.await_state(ann.shell, "queued")
    with ann.start_program(
        "ssh", "Work.tenure", "cat $TENURE_WORKSPACE/f; echo $TENURE_HOST"
    ) as ssh:
        assert f"job {ann.shell} is queued".encode() in ssh.stderr.readline()
        head.client.undrain(second)
        assert ssh.communicate(b"", PATIENCE_SECONDS) == (f"kept\n{second}\n".encode(), b"")
    head.client.undrain(first)


def test_a_gangs_hosts_and_what_cannot_be_reached(head, ann):
    ann.tenure("cancel", ann.shell)
    head.client.wait(ann.shell)
    assert "`tenure shell Work --detach`" in ann.refused("ssh", "Work.tenure")
    gang = ann.submit("--name", "train.v2", "--gpus", 16, "--", "sleep", 1000)
    second = head.await_state(gang, "running")["hosts"][1]
    assert ann.quietly("ssh", f"train.v2+{second}.tenure", "echo $TENURE_HOST") == second
    assert "h-1, h-2" in ann.refused("ssh", f"{gang}+h-9.tenure")
    tasks = ann.submit("--name", "sweep", "--array", "0-1", "--hold", "--", "true")
    assert "as in sweep_0" in ann.refused("ssh", "sweep.tenure")
    assert f"tenure release {tasks}_1" in ann.refused("ssh", "sweep_1.tenure")
    twin = ann.submit("--name", "train.v2", "--hold", "--", "true")
    assert f"{gang}, {twin}. Give an id" in ann.refused("ssh", "train.v2.tenure")


def test_a_role_is_reached_by_name_in_the_snapshot_s_copy_and_with_the_secrets(head, ann, tmp_path):
    for job in head.client.jobs():
        head.client.cancel(job.id)
    roles = "[roles.trainer]\nleader = true\ngpus = 8\n[roles.rollout]\ngpus = 8\n"
    (tmp_path / "job.toml").write_text(roles)
    (tmp_path / "code").write_text("first\n")
    ann.tenure("secret", "set", "KEY", typed="hush")
    flags = "--file", "job.toml", "--name", "ppo", "--snapshot", "--secret", "KEY"
    job = ann.submit(*flags, "--", "sleep", 1000, cwd=tmp_path)
    (tmp_path / "code").write_text("edited\n")
    hosts = {each["role"]: each["host"] for each in head.await_state(job, "running")["grants"]}
    for role, host in hosts.items():
        command = f"echo $TENURE_HOST $KEY $(cat code) | tee $TENURE_RESULTS/{role}"
        assert ann.quietly("ssh", f"ppo+{role}.tenure", command) == f"{host} hush first"
    ann.tenure("cancel", job)
    head.client.wait(job)
    ann.tenure("fetch", "ppo", "out")
    assert sorted(each.name for each in (ann.folder / "out").iterdir()) == ["rollout", "trainer"]


def test_the_clients_side_loads_no_module_that_is_for_hosts():
    """A laptop may not run Linux, whose calls the agent and the shell's server make."""
    script = "import sys, tenure.services.cli.commands.interactive.ssh; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not [name for name in loaded if re.match(r"tenure.services.(agent|shell)|ctypes", name)]
