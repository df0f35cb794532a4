import json
import os
import pwd
import socket
from importlib.metadata import version

import pynvml
import pytest

from tenure.schemas.config.changes import Person
from tenure.schemas.http.monitoring import Service, ServiceHealth, SetUp
from tenure.services.cli.commands.doctor import cluster as cluster_checks
from tenure.services.cli.commands.doctor import host, storage
from tenure.services.cli.commands.doctor.host import AgentProcess, check_accounts
from tests.support.agent.fake_driver import FakeDriver
from tests.support.live import LiveCluster, pretend_config


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    config = pretend_config(budgets={"lab": 1, "idle": 0}) + "[health]\nmin_free_disk = '1M'\n"
    with LiveCluster(tmp_path_factory.mktemp("doctor"), config) as cluster:
        yield cluster


def problems_in(cluster, **env):
    """The findings that are not `ok`, by check. The exit code must agree with them."""
    done = cluster.tenure("doctor", "--json", check=False, env=env)
    findings = json.loads(done.stdout)
    assert done.returncode == any(each["level"] == "fault" for each in findings)
    return {f["check"]: f"{f['level']}: {f['message']}" for f in findings if f["level"] != "ok"}


def as_text(findings):
    return "\n".join(f"{each.level}: {each.message}" for each in findings)


def set_up(checks=(), repairs=(), people=(), users=()):
    return SetUp(checks, repairs, 1, people, users)


def test_a_healthy_cluster_gets_only_warnings(cluster):
    found = problems_in(cluster)
    assert found["budgets"].startswith("warning: no share goes to idle,")
    assert found["cgroups"].startswith("warning: no cgroup confines runs on h-1,")
    assert "1 of 1 ready" in cluster.tenure("doctor").stdout


def test_no_home_a_wrong_token_and_a_wrong_address(cluster, tmp_path):
    assert "tenure up" in problems_in(cluster, TENURE_HOME=str(tmp_path / "none"))["address"]
    assert "tenure token create" in problems_in(cluster, TENURE_TOKEN="wrong")["token"]

    def at(url):
        return problems_in(cluster, TENURE_URL=url, TENURE_TOKEN=cluster.token)["address"]

    assert "TLS" in at(cluster.url.replace("http:", "https:"))
    assert "Check TENURE_URL" in at(f"{cluster.url}/v1/elsewhere")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        assert "connection refused" in at(f"http://127.0.0.1:{not_listening.getsockname()[1]}")


def test_an_open_token_and_a_drained_cluster(cluster):
    (cluster.home / "token").chmod(0o644)
    cluster.client.drain("h-1")
    found = problems_in(cluster)
    (cluster.home / "token").chmod(0o600)
    cluster.client.undrain("h-1")
    assert f"chmod 600 {cluster.home}/token" in found["files"]
    assert found["hosts"].startswith("fault: none is ready")


def test_lag_versions_and_clocks():
    health = ServiceHealth(1, 0, version("tenure"), "0.0.1", {}, {Service.PROCESSOR: "it lags"})
    text = as_text(cluster_checks.check_health(health, skew=-90))
    assert text.count("fault") == 3
    assert "the decision service is 0.0.1" in text and "90 s behind" in text


def test_no_hosts_are_a_fault_unless_a_pool_can_grow():
    assert as_text(cluster_checks.check_hosts([], can_grow=False)).startswith(
        "fault: none has joined"
    )
    assert as_text(cluster_checks.check_hosts([], can_grow=True)).startswith("ok")


def test_people_with_no_budget_no_account_or_one_account_for_all():
    people = set_up(people=(Person("guest", "nobody"), Person("no-such-account")), users=("root",))
    assert "jobs of guest, no-such-account." in as_text(cluster_checks.check_people(people, []))
    for agent, says in {
        AgentProcess(1, 0): "fault: no job of no-such-account, root can",
        AgentProcess(1, 0, "up"): "fault: no job of no-such-account can",
        AgentProcess(
            1, pwd.getpwnam("nobody").pw_uid
        ): "warning: no job of no-such-account, root can",
        AgentProcess(1, 0, words=("--shared-account",)): "warning: the jobs of 3 people",
    }.items():
        assert says in as_text(check_accounts(people, agent))


def test_commands_are_looked_for_and_never_run(tmp_path):
    (tmp_path / "plain file").touch()
    fine = (f"touch {tmp_path}/ran", "A=1 true", "if true; then :; fi", "(true)", "$TOOL", "'")
    wrong = ("no-such-tool|cat", f"'{tmp_path}/plain file' -v")
    assert as_text(host.check_commands(set_up(fine))).startswith("ok")
    assert as_text(host.check_commands(set_up(fine, wrong))).count("fault: repair") == 2
    assert not (tmp_path / "ran").exists()


def test_a_driver_that_does_not_load(monkeypatch, tmp_path):
    driver = FakeDriver(monkeypatch)
    assert as_text(host.check_driver(tmp_path)) == "ok: NVIDIA's driver has 2 GPUs"
    driver.init_error = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
    assert as_text(host.check_driver(tmp_path)) == "ok: there is no NVIDIA GPU here"
    (card := tmp_path / "bus/pci/devices/0000:01:00.0").mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    assert as_text(host.check_driver(tmp_path)).startswith("fault: NVIDIA's driver does not load")


def test_a_low_disk(tmp_path):
    assert "Make room" in as_text(storage.check_disk(tmp_path, min_free_mib=10**12))


def test_a_python_that_other_accounts_cannot_run(tmp_path):
    people = set_up(people=(Person("guest", "nobody"),))
    (python := tmp_path / "python").touch(0o700 if os.geteuid() == 0 else 0o600)
    closed, usable = (AgentProcess(1, 0, words=(str(path),)) for path in (python, "/bin/true"))
    found = as_text(host.check_python(people, closed))
    assert found.startswith("fault") and f"{python}, or read its packages: Permission" in found
    assert as_text(host.check_python(set_up(), closed)).startswith("warning")
    assert as_text(host.check_python(people, usable)).startswith("ok")
    assert not list(host.check_python(set_up(users=("root",)), closed._replace(command="up")))
