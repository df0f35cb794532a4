"""Hosts join with one token, and their tokens and the certificate change while they run."""

import json
import re
import signal

import pytest

from tenure import Client
from tests.support.fleet import Fleet, join_and_rotate_everything
from tests.support.live import pretend_config
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), host_lost_after="5s") as fleet:
        yield fleet


def test_agents_join_with_one_token_and_outlast_every_rotation(tmp_path):
    with Fleet(tmp_path) as fleet:
        assert join_and_rotate_everything(fleet, 3)


def test_a_name_is_kept_by_its_machine_which_needs_the_join_token_only_once(fleet):
    token = fleet.client.create_join_token()
    arguments = fleet.agent_arguments("kept", token.secret)
    (agent := fleet.spawn(*arguments)).await_line()
    message = fleet.refusal(*fleet.agent_arguments("kept", token.secret, "reinstalled"))
    assert "only for new hosts" in message and "tenure hosts remove kept" in message

    agent.kill()
    fleet.client.revoke_token(token.id)
    assert re.search(
        rf"kept +agent .* join token {token.id} ", fleet.tenure("token", "list").stdout
    )
    fleet.token_file("kept").unlink()
    fleet.spawn(*arguments).await_line()
    assert (fleet.home / "kept/tokens/kept").stat().st_mode & 0o077 == 0
    assert "token create --join" in fleet.refusal(*fleet.agent_arguments("late", token.secret))


def test_an_agent_names_a_refused_token_or_certificate_and_waits_for_the_new_one(fleet):
    old = fleet.client.create_token("waits", role="agent")
    (agent := fleet.spawn(*fleet.agent_arguments("waits", old.secret))).await_line()
    agent.process.send_signal(signal.SIGHUP)
    fleet.client.revoke_token(old.id)
    wait_until(lambda: "tenure token create --host waits" in agent.output)
    fleet.token_file("waits").write_text(fleet.client.create_token("waits", role="agent").secret)
    fleet.await_heartbeats("waits")

    fleet.kill()
    fleet.serve(fleet.new_certificate())
    fleet.start()
    wait_until(lambda: "certificate is not trusted (self" in agent.output)
    fleet.trust(fleet.certificate)
    fleet.await_heartbeats("waits")


def test_a_bad_renewal_keeps_the_old_certificate_and_clients_follow_a_good_one(fleet, make_client):
    client = make_client(fleet.url, fleet.token, ca_file=fleet.home / "ca.pem")
    client.whoami()
    old, new = fleet.certificate, fleet.new_certificate()
    warnings = fleet.up.output.count("not a certificate and its key")
    (fleet.folder / "cert.pem").write_text(new[0])
    fleet.up.process.send_signal(signal.SIGHUP)
    wait_until(lambda: fleet.up.output.count("not a certificate and its key") > warnings)
    assert fleet.served() == old

    fleet.serve(new)
    fleet.trust(new[0])
    fleet.up.process.send_signal(signal.SIGHUP)
    wait_until(lambda: fleet.served() == new[0])
    client.close()  # An open connection would keep the old certificate.
    assert client.whoami().role == "admin"


def test_a_head_with_no_host_is_not_checked_as_one(fleet):
    for person in ("no-such-account", "nor-this-one"):
        fleet.client.create_token(person)

    def checks(*flags):
        found = json.loads(fleet.tenure("doctor", "--json", *flags, check=False).stdout)
        return {each["check"] for each in found}

    (fleet.home / "agent").mkdir()  # as after an earlier start with a host of its own
    assert "accounts" in checks("--host") - checks()


def test_the_hosts_of_tenure_up_outlast_the_administrators_token(new_cluster):
    cluster = new_cluster(pretend_config()).start()
    old = cluster.client.whoami()
    with Client(cluster.url, cluster.client.create_token(old.user, role="admin").secret) as client:
        client.revoke_token(old.id)
        job = client.submit(["echo", "heard"], gpus=1)
        assert job.wait().state == "succeeded" and client.output(job.id) == "heard\n"
