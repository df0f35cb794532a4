"""Each mistake at start-up is reported with its cause and remedy, and no traceback."""

import socket
import subprocess

import pytest

from tests.support.live import TENURE, pretend_config
from tests.support.waiting import PATIENCE_SECONDS


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        ("[budgets\na = 1", "line 1", "quote names"),
        ('[budgets]\n"a/b" = 1', "has no parent", 'Add "a"'),
        ("[budgets]\na = 1", "has none", "[[hosts]]"),
    ],
)
def test_a_bad_cluster_file(new_cluster, text, cause, remedy):
    cluster = new_cluster(text)
    message = cluster.refusal("up", *cluster.flags)
    assert cause in message and remedy in message and "cluster.toml" in message
    assert not cluster.home.exists()


@pytest.mark.parametrize(
    ("flags", "cause", "remedy"),
    [
        ("--pretend", "no --config", "[[hosts]]"),
        ("--config missing.toml", "missing.toml", "Check the path"),
        ("--port 70000", "is not a port", "65535"),
        ("--listen 0.0.0.0", "off loopback", "--tls-cert"),
        ("--tls-cert cert.pem", "needs a certificate and its key", "--tls-key"),
        ("--tls-cert cert.pem --tls-key key.pem", "No such file", "Check --tls-cert"),
        ("--kafka nowhere", "not a Kafka address", "HOST:PORT"),
    ],
)
def test_flags_that_cannot_work(new_cluster, flags, cause, remedy):
    message = new_cluster().refusal("up", *flags.split())
    assert cause in message and remedy in message


def test_a_busy_port(new_cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = new_cluster().refusal("up", "--port", port)
    assert f"port {port} on 127.0.0.1 is already in use" in message and "--port" in message


def test_a_home_that_cannot_be_written(new_cluster):
    cluster = new_cluster()
    cluster.home.write_text("a file")
    for home in (cluster.home, cluster.home / "below"):
        message = cluster.refusal("up", env={"TENURE_HOME": str(home)})
        assert f"cannot write {home}" in message and "set TENURE_HOME" in message


@pytest.mark.parametrize("room", [0, 40_000])
def test_a_full_disk_at_the_first_start_damages_nothing(new_cluster, room):
    cluster = new_cluster(pretend_config())
    done = subprocess.run(
        ["prlimit", f"--fsize={room}", TENURE, "up", *cluster.flags],
        env=cluster.env,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 1
    assert "free space" in done.stderr and "Traceback" not in done.stderr
    cluster.start().tenure("run", "--", "true")


def test_a_mistyped_home_is_not_taken_for_an_empty_cluster(new_cluster):
    cluster = new_cluster()
    for command in (["rebuild"], ["audit", "verify"]):
        assert f"no cluster in {cluster.home}" in cluster.refusal(*command)
    assert not cluster.home.exists()
