"""The wheel and its units on Debian, booted by systemd in QEMU. The tests are steps, in order.

The head and the commands run outside, and the agent and its jobs inside. The guest starts with
0.1.0, installed as that release's manual said. TEST_DEBIAN may name a folder in which to keep the
installed system between runs.
"""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.outside.debian_guest import (
    CHECKOUT,
    PATIENCE_SECONDS,
    Guest,
    build_wheel,
    in_chroot,
    prepare_debian,
    run,
)
from tests.support.live import LiveCluster
from tests.support.servers import free_ports

pytestmark = pytest.mark.timeout(3 * PATIENCE_SECONDS)

RELEASE = "01b0ae0"  # 0.1.0
CONFIG = """
[budgets]
default = 1
[policy]
host_lost_after = "30m"
[health]
checks = ["test ! -e /run/sick"]
repairs = ["systemctl reboot"]
interval = "5s"
"""
FIRST_INSTALL = """
/opt/tenure/bin/pip install --quiet --no-index --no-deps --force-reinstall /opt/old/*.whl
install -m 644 /opt/old/systemd/*.service /etc/systemd/system
install -m 600 /opt/old/systemd/agent.env /etc/tenure
echo 'OPTIONS=--device fpga:0,path=/dev/full' >> /etc/tenure/agent.env
systemctl enable tenure-agent
"""
UPGRADE = """
systemctl stop tenure-agent
/opt/tenure/bin/pip install --quiet --no-index --no-deps --force-reinstall /opt/new/*.whl
/opt/tenure/bin/tenure recipes recipes
install -m 644 recipes/systemd/*.service /etc/systemd/system
systemctl daemon-reload
systemctl start tenure-agent
"""
UNTIL_USR1 = 'trap "echo done; exit 0" USR1; echo $$; sleep infinity & wait'
SERVICES = "tenure@decision", "tenure@processor", "tenure@api"


def eventually(probe, what):
    """It asks seldom, since each question takes time from the guest."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(5)
    return value


class Lab:
    def __init__(self, head, guest):
        self.head, self.guest = head, guest
        token = head.tenure("token", "create", "researcher", "--budget", "default").stdout.strip()
        self._researcher = {
            "TENURE_URL": head.url,
            "TENURE_TOKEN": token,
            "TENURE_CA_FILE": str(head.folder / "tls.crt"),
        }

    def submit(self, script, *flags):
        flags = "--cpus", "0.5", "--memory", "200M", "--clean-env", *flags
        return self.head.submit(*flags, "--", "sh", "-c", script, env=self._researcher, cwd="/")

    def start(self, script=UNTIL_USR1, *flags):
        """Returns the job, and the pid that it prints first."""
        job = self.submit(script, *flags)
        return job, int(eventually(lambda: self.head.output(job), f"job {job}").split()[0])

    def inside(self, job, script):
        words = "exec", job, "--", "sh", "-c", script
        return self.head.tenure(*words, env=self._researcher).stdout.strip()

    def await_end(self, job):
        eventually(lambda: self.head.client.job(job).ended, f"job {job} to end")
        return self.head.job(job)

    def finish(self, job, pid):
        """The job must still be in its first run, and its exit and output must reach the head."""
        self.guest.run(f"kill -USR1 {pid}")
        view = self.await_end(job)
        assert (view["state"], len(view["runs"])) == ("succeeded", 1)
        assert self.head.tenure("logs", job).stdout == f"{pid}\ndone\n"

    def main_pid(self, unit):
        return self.guest.run(f"systemctl show --value --property=MainPID {unit}")

    def await_log(self, unit, text):
        """Only the unit's present process counts."""
        pid = f"$(systemctl show --value --property=MainPID {unit})"
        line = f"journalctl --boot --output=cat _PID={pid}"
        eventually(lambda: text in self.guest.run(line), f"{unit} to log {text!r}")

    def await_agent(self):
        self.await_log("tenure-agent", "ready: node-1 has joined")


def install_first_release(guest, head):
    root, source = guest.root, head.folder / "release"
    source.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
    run("tar", "-x", "-C", source, input=archive)
    build_wheel(source, root / "opt/old")
    build_wheel(CHECKOUT, root / "opt/new")
    shutil.copytree(source / "deploy/systemd", root / "opt/old/systemd")
    run("install", "-D", "-m", "644", head.folder / "tls.crt", root / "etc/tenure/tls.crt")
    token = head.tenure("token", "create", "--host", "node-1").stdout
    (root / "etc/tenure/agent.token").touch(0o600)
    (root / "etc/tenure/agent.token").write_text(token)
    in_chroot(root, FIRST_INSTALL)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("lab"), free_ports(1)
    debian = Path(os.environ.get("TEST_DEBIAN", folder / "debian"))
    prepare_debian(debian)
    (folder / "cluster.toml").write_text(CONFIG)
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=head -keyout tls.key -out tls.crt"
    )
    names = "subjectAltName=DNS:head.example,DNS:localhost,IP:127.0.0.1"
    run(*request.split(), "-addext", names, cwd=folder)
    flags = (
        f"--config cluster.toml --no-local-host --port {port} --tls-cert tls.crt --tls-key tls.key"
    )
    with ExitStack() as stack:
        stack.callback((folder / "disk").unlink, missing_ok=True)
        head = stack.enter_context(LiveCluster(folder, flags=flags.split(), shared_account=False))
        guest = stack.enter_context(closing(Guest(debian, folder, port)))
        install_first_release(guest, head)
        guest.make_disk()
        guest.boot()
        yield Lab(head, guest)
        print(guest.run("journalctl --unit='tenure*'", check=False))


def test_a_job_goes_on_through_an_upgrade_of_the_agent_and_its_units(lab):
    lab.await_agent()
    job, pid = lab.start()
    lab.guest.run(UPGRADE)
    lab.await_agent()
    lab.finish(job, pid)


def test_a_job_keeps_its_account_and_its_limits_through_a_daemon_reload(lab):
    job, pid = lab.start()
    cgroup = lab.guest.run(f"cut -d: -f3 /proc/{pid}/cgroup")
    assert cgroup.startswith(f"/system.slice/tenure-runs.scope/{job}.1-")
    for line in ("true", "systemctl daemon-reload", "systemctl daemon-reexec"):
        lab.guest.run(line)
        limits = lab.guest.run(f"cd /sys/fs/cgroup{cgroup}; cat cpu.max memory.max cpuset.cpus")
        assert limits.splitlines() == ["50000 100000", str(200 * 2**20), "0"]
        seen = lab.inside(job, "id -un; ulimit -l; head -c 1 /dev/full 2>&1; true").splitlines()
        assert seen[:2] == ["researcher", "unlimited"]
        assert seen[2].endswith("Operation not permitted")
    lab.finish(job, pid)


def test_a_job_over_its_memory_is_killed_and_the_agent_is_not(lab):
    agent = lab.main_pid("tenure-agent")
    view = lab.await_end(lab.submit("tail /dev/zero"))
    assert (view["state"], view["out_of_memory"]) == ("failed", True)
    assert lab.main_pid("tenure-agent") == agent


def test_a_job_goes_on_through_a_reload_a_restart_and_a_crash_of_the_agent(lab):
    job, pid = lab.start()
    agent = lab.main_pid("tenure-agent")
    lab.guest.run("systemctl reload tenure-agent")
    lab.await_log("tenure-agent", "SIGHUP")
    assert lab.main_pid("tenure-agent") == agent
    for line in ("systemctl restart tenure-agent tenure-shutdown", "kill -KILL {}"):
        lab.guest.run(line.format(agent))
        lab.await_agent()
        earlier, agent = agent, lab.main_pid("tenure-agent")
        assert agent != earlier
    lab.finish(job, pid)


def test_a_job_keeps_its_shared_memory_when_its_owner_logs_out(lab):
    files = "/dev/shm/loader /run/user/$(id -u researcher)/state"
    job, pid = lab.start(f"touch {files} && {UNTIL_USR1}")
    for account in ("researcher", "visitor"):
        lab.guest.run(f'test -n "$XDG_SESSION_ID"; touch /dev/shm/{account}', account)
    # The visitor has no job and logged out last, so this shows that logind has cleaned up.
    eventually(lambda: "visitor" not in lab.guest.run("ls /dev/shm"), "logind to clean up")
    lab.guest.run(f"ls {files}")
    lab.finish(job, pid)


def test_a_repair_reboots_a_sick_host_once_and_it_takes_jobs_again(lab):
    boot = lab.guest.boot_id()
    lab.guest.run("touch /run/sick")
    lab.guest.await_boot(after=boot)
    boot = lab.guest.boot_id()
    lab.await_agent()
    lab.finish(*lab.start())
    assert lab.head.json("hosts")[0]["state"] == "ready"
    assert lab.guest.boot_id() == boot
    assert lab.guest.run("systemctl is-system-running --wait") == "running"


def test_at_a_shutdown_a_job_saves_to_a_network_mount_and_then_goes_on_from_there(lab):
    script = """
        [ -e /shared/checkpoint ] && exec cat /shared/checkpoint
        trap 'sleep 10; echo saved >> /shared/checkpoint; exit 0' USR2
        echo $$; sleep infinity & wait
    """
    job, pid = lab.start(script, "--stop-signal", "USR2")
    lab.guest.run("systemctl poweroff", check=False)
    lab.guest.await_power_off()
    lab.guest.boot()
    assert lab.guest.run("cat /srv/shared/checkpoint") == "saved"
    view = lab.await_end(job)
    assert view["state"] == "succeeded"
    assert [each["outcome"] for each in view["runs"]] == ["lost", "finished"]
    assert lab.head.output(job).split() == [str(pid), "saved"]


def test_the_services_units_make_a_cluster_in_their_sandbox(lab, kafka, postgres, tmp_path):
    """Here the services are inside. Their servers, an agent and the commands are outside."""
    guest, head, api_port = lab.guest, lab.head, free_ports(1)
    ports = urlsplit(f"//{kafka.bootstrap}").port, urlsplit(postgres).port
    forwards = [f"-R127.0.0.1:{port}:127.0.0.1:{port}" for port in ports]
    forwards.append(f"-L127.0.0.1:{api_port}:127.0.0.1:8443")
    servers = {
        "TENURE_KAFKA": kafka.bootstrap,
        "TENURE_KAFKA_PREFIX": kafka.prefix,
        "TENURE_KAFKA_TIMEOUT": "60s",
        "TENURE_DATABASE": postgres,
    }
    with subprocess.Popen(guest.ssh("-N", *forwards)) as tunnel, ExitStack() as stack:
        stack.callback(tunnel.kill)
        stack.callback(guest.run, f"systemctl stop {' '.join(SERVICES)}", check=False)
        guest.run(f"""
            systemctl stop tenure-agent
            id tenure || useradd --system --home-dir /var/lib/tenure tenure
            install -m 644 recipes/cluster.toml /etc/tenure
            cd recipes/systemd
            install -m 600 servers.env decision.env processor.env api.env /etc/tenure
            printf '%s\\n' {" ".join(map("=".join, servers.items()))} > /etc/tenure/servers.env
            echo '{(head.folder / "tls.key").read_text()}' > /etc/tenure/tls.key
            # Emulated, idle services use up the CPU, and the API would answer too late.
            systemctl set-property --runtime tenure@api CPUWeight=1000
            systemctl enable --now {" ".join(SERVICES)}
        """)
        for unit in SERVICES:
            lab.await_log(unit, "ready ")
        pids = [lab.main_pid(unit) for unit in SERVICES]
        assert guest.run(f"ps -o user= -p {','.join(pids)}").split() == ["tenure"] * 3
        guest.run(f"systemctl reload {' '.join(SERVICES)}")

        env = {"TENURE_HOME": str(tmp_path)}
        env["TENURE_TOKEN"] = head.tenure("serve", "admin-token", env=env | servers).stdout.strip()
        env["TENURE_URL"] = f"https://localhost:{api_port}"
        env["TENURE_CA_FILE"] = str(head.folder / "tls.crt")

        def answer(*words):
            return eventually(lambda: head.tenure(*words, env=env, check=False).stdout, words)

        token = answer("token", "create", "--join").strip()
        flags = "--pretend", "--shared-account", "--name", "outside"
        agent = head.spawn("agent", *flags, env=env | {"TENURE_TOKEN": token})
        stack.callback(agent.stop)
        eventually(lambda: "ready: outside" in agent.output, "the agent to join")
        job = answer("submit", "--key", "once", "--budget", "default", "--", "echo", "hi").strip()
        assert answer("logs", job) == "hi\n"
        assert answer("decisions", "--job", job)  # The processor has written these to SQL.
        assert [lab.main_pid(unit) for unit in SERVICES] == pids
