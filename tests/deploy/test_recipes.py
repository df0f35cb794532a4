"""The commands in the compose file and the systemd units, run without Docker or systemd.

Only what ties them to a machine is changed: folders, host names, ports and the servers.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import closing
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
import yaml

from tests.support.live import TENURE, LiveCluster
from tests.support.production_cluster import OWNER
from tests.support.servers import SCRIPTS, free_ports
from tests.support.waiting import wait_until

DEPLOY = SCRIPTS.parent
UNITS = DEPLOY / "systemd"


class Machine:
    def __init__(self, cluster, kafka, postgres):
        self.cluster = cluster
        self.port = free_ports(1)
        self._servers = {"TENURE_KAFKA": kafka.bootstrap, "TENURE_DATABASE": postgres}

    def localized(self, text, root):
        text = re.sub(r"(?=/var/lib/|/etc/)", str(root), text)
        text = re.sub(r"(?<=https://)[\w.]+|(?<=--advertise )\w+", "localhost", text)
        return text.replace("0.0.0.0", "127.0.0.1").replace("8443", str(self.port))

    def environment(self, variables, root):
        return {
            name: self._servers.get(name) or self.localized(value, root)
            for name, value in variables.items()
        }

    def start(self, words, env):
        assert words[0] in ("tenure", "/opt/tenure/bin/tenure")
        service = self.cluster.spawn(*words[1:], env=env)
        service.await_line("ready")
        return service

    def researcher(self, administrator):
        token = self.cluster.tenure(
            "token", "create", OWNER, "--budget", "default", env=administrator
        )
        return administrator | {"TENURE_TOKEN": token.stdout.strip()}


@pytest.fixture
def machine(tmp_path, kafka, postgres):
    env = {"TENURE_KAFKA_PREFIX": kafka.prefix, "TENURE_KAFKA_TIMEOUT": "60s"}
    env["PATH"] = f"{Path(TENURE).parent}:{os.environ['PATH']}"
    with closing(LiveCluster(tmp_path, env=env)) as cluster:
        yield Machine(cluster, kafka, postgres)


def mount(root, volumes):
    for volume in volumes:
        source, target, *_ = volume.split(":")
        if source.startswith("."):
            shared = DEPLOY / source
        else:
            (shared := root.parent / f"{source}-volume").mkdir(exist_ok=True)
        link = root / target.lstrip("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(shared)


def run_container(machine, root, service):
    """Start it, or run it to its end, and give its environment."""
    mount(root, service.get("volumes", []))
    variables = {"TENURE_HOME": "/var/lib/tenure"} | service.get("environment", {})
    env, command = machine.environment(variables, root), service["command"]
    if isinstance(command, str):
        machine.start(machine.localized(command, root).split(), env)
        return env
    for _ in range(2):  # Each `up` runs it again.
        subprocess.run(
            [machine.localized(word, root) for word in command],
            env=machine.cluster.env | env,
            cwd=machine.localized(service["working_dir"], root),
            check=True,
        )
    return env


def test_the_compose_files_commands_make_a_cluster_that_runs_a_job(machine, tmp_path):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    order = TopologicalSorter({name: services[name].get("depends_on", ()) for name in services})
    ours = [name for name in order.static_order() if "build" in services[name]]
    envs = {name: run_container(machine, tmp_path / name, services[name]) for name in ours}

    machine.cluster.tenure(*services["api"]["healthcheck"]["test"].split()[1:], env=envs["api"])
    env = machine.researcher(envs["api"])
    assert machine.cluster.tenure("run", "--", "echo", "hi", env=env, cwd="/").stdout == "hi\n"


def assignments(text):
    return re.findall(r"(?m)^(\w+)=(.*)$", text)


def start_unit(machine, root, unit, instance=""):
    settings = assignments((UNITS / unit).read_text().replace("%i", instance))
    variables = {}
    for name, value in settings:
        if name == "Environment":
            variables.update(assignments(value))
        elif name == "EnvironmentFile":
            variables.update(assignments((UNITS / Path(value).name).read_text()))
    command = dict(settings)["ExecStart"].replace("$OPTIONS", variables.pop("OPTIONS", ""))
    env = machine.environment(variables, root)
    return machine.start(shlex.split(machine.localized(command, root)), env), env


def fill_etc(folder):
    folder.mkdir(parents=True)
    shutil.copy(DEPLOY / "cluster.toml", folder)
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=head -keyout tls.key -out tls.crt"
    )
    names = ["-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*request.split(), *names], cwd=folder, check=True)


def test_the_units_commands_make_a_cluster_whose_jobs_outlive_their_agent(machine, tmp_path):
    cluster, etc = machine.cluster, tmp_path / "etc" / "tenure"
    fill_etc(etc)
    for instance in ("decision", "processor", "api"):
        _, administrator = start_unit(machine, tmp_path, "tenure@.service", instance)
    cluster.tenure("serve", "admin-token", env=administrator)
    host = os.uname().nodename.partition(".")[0]
    token = cluster.tenure("token", "create", "--host", host, env=administrator).stdout
    (etc / "agent.token").write_text(token)
    agent, _ = start_unit(machine, tmp_path, "tenure-agent.service")

    env = machine.researcher(administrator)
    script = 'trap "exit 0" USR1; echo $$; while sleep 0.1; do :; done'
    job = cluster.submit("--", "sh", "-c", script, env=env, cwd="/")
    pid = int(wait_until(lambda: cluster.tenure("logs", job, env=env).stdout))

    settings = dict(assignments((UNITS / "tenure-agent.service").read_text()))
    assert settings["KillMode"] == "process"
    assert agent.stop() == 0  # which is all that systemd then does
    start_unit(machine, tmp_path, "tenure-agent.service")
    os.kill(pid, signal.SIGUSR1)
    cluster.tenure("wait", job, env=env)
    assert cluster.tenure("logs", job, env=env).stdout == f"{pid}\n"


def test_the_agent_starts_after_the_fabric_manager():
    settings = assignments((UNITS / "tenure-agent.service").read_text())
    units = [unit for key, value in settings if key == "After" for unit in value.split()]
    assert "nvidia-fabricmanager.service" in units
