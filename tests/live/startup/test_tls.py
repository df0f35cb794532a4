"""A small lab: `tenure up` serves TLS and runs no job, and hosts join with `tenure agent`."""

import getpass
import os

import pytest

from tests.support.network import certify
from tests.support.servers import free_ports
from tests.support.waiting import wait_until

OWNER = "nobody" if os.geteuid() == 0 else getpass.getuser()  # A root agent runs jobs as owners.


@pytest.fixture
def head(new_cluster):
    """Its folder holds a self-signed certificate, and one that the lab's authority signed."""
    head, address = new_cluster(), ("-addext", "subjectAltName=IP:127.0.0.1")
    certify(head.folder, "self", *address, "-addext", "keyUsage=digitalSignature,keyCertSign")
    certify(head.folder, "authority", "-addext", "keyUsage=keyCertSign")
    certify(head.folder, "signed", *address, "-CA", "authority.pem", "-CAkey", "authority.key")
    return head


def test_a_host_and_a_researcher_need_only_the_address_a_token_and_the_certificate(
    head, new_cluster
):
    head.flags += ["--no-local-host", "--port", free_ports(1)]
    head.start("--tls-cert", "self.pem", "--tls-key", "self.key")
    assert head.url.startswith("https://") and head.json("hosts") == []

    def elsewhere(*whose):
        token = head.tenure("token", "create", *whose).stdout.strip()
        trust = {"TENURE_CA_FILE": str(head.folder / "self.pem")}
        return new_cluster(env={"TENURE_URL": head.url, "TENURE_TOKEN": token} | trust)

    node, laptop = elsewhere("--host", "node-1"), elsewhere(OWNER, "--budget", "default")
    distrust = {"TENURE_CA_FILE": str(head.folder / "authority.pem")}
    assert "--ca-file" in node.refusal("agent", "--name", "node-1", env=distrust)
    assert "TENURE_CA_FILE" in laptop.refusal("jobs", env=distrust)
    assert "node-1" in node.refusal("agent", "--name", "node-2")

    node.spawn("agent", "--name", "node-1").await_line()
    job = laptop.submit("--", "sh", "-c", "echo $TENURE_HOST; exec sleep 1000", cwd="/")
    assert wait_until(lambda: laptop.tenure("logs", job).stdout) == "node-1\n"

    head.kill()  # It comes back with a renewed certificate, signed by the first one.
    signer = "-CA", "self.pem", "-CAkey", "self.key"
    certify(head.folder, "renewed", "-addext", "subjectAltName=IP:127.0.0.1", *signer)
    head.start("--tls-cert", "renewed.pem", "--tls-key", "renewed.key", "--tls-ca", "self.pem")
    laptop.tenure("cancel", job)
    assert len(head.await_state(job, "cancelled")["runs"]) == 1
    assert [host["name"] for host in head.json("hosts")] == ["node-1"]


def test_an_auditor_who_has_logged_in_reads_the_journal(head, new_cluster):
    head.start("--no-local-host", "--tls-cert", "self.pem", "--tls-key", "self.key")
    token = head.tenure("token", "create", "clerk", "--role", "auditor").stdout
    laptop = new_cluster()
    laptop.tenure("login", head.url, "--ca-file", head.folder / "self.pem", typed=token)
    assert laptop.json("audit", "verify") == head.json("audit", "verify")


def test_a_restart_that_leaves_tls_out_warns_that_the_hosts_are_cut_off(head):
    head.start("--no-local-host", "--tls-cert", "self.pem", "--tls-key", "self.key")
    assert "--tls-cert" not in head.up.output
    head.kill()
    head.start("--no-local-host")
    assert "last served TLS" in head.up.output and "--tls-cert" in head.up.output


@pytest.mark.parametrize(
    ("flags", "cause", "remedy"),
    [
        ("--tls-cert self.pem --tls-key signed.key", "not a certificate and its key", "matching"),
        ("--tls-cert signed.pem --tls-key signed.key", "clients would refuse", "--tls-ca"),
        ("--tls-cert authority.pem --tls-key authority.key", "authority.pem", "--advertise"),
        ("--tls-cert self.pem --tls-key self.key --advertise 127.0.0.2", "mismatch", "--advertise"),
        ("--tls-cert self.pem --tls-key self.key --tls-ca self.key", "cannot read", "--tls-ca"),
    ],
)
def test_a_certificate_that_would_fail_is_refused_at_the_start(head, flags, cause, remedy):
    message = head.refusal("up", "--no-local-host", *flags.split())
    assert cause in message and remedy in message
