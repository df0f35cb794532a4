"""Real agents in network namespaces, one of which is cut off and then reconnected."""

from contextlib import closing

import pytest

from tests.support.agent.rig import alive
from tests.support.network import HEAD_ADDRESS, Network, certify
from tests.support.waiting import wait_until

# Each run records itself, and whether an earlier one still has the lock. Only a kill ends it.
SCRIPT = """
trap '' TERM
exec 9> $0.lock
flock --nonblock 9 || touch $0.overlapped
echo $$ $TENURE_HOST >> $0.runs
exec sleep 1000
"""


@pytest.fixture
def network():
    with closing(Network()) as network:
        yield network


def test_a_host_that_is_cut_off_and_joins_again_leaves_one_copy_of_each_job(network, new_cluster):
    head = new_cluster(wrapper=network.head.as_user)
    head.config_file.write_text('[policy]\nhost_lost_after = "3s"\n')
    certify(head.folder, "head", "-addext", f"subjectAltName=IP:{HEAD_ADDRESS}")
    tls = "--listen", HEAD_ADDRESS, "--tls-cert", "head.pem", "--tls-key", "head.key"
    head.start("--config", head.config_file, "--no-local-host", *tls)

    def join(name):
        token = head.tenure("token", "create", "--host", name).stdout.strip()
        env = {"TENURE_URL": head.url, "TENURE_TOKEN": token}
        node = new_cluster(env=env, wrapper=network.add(name).as_user)
        node.spawn("agent", "--name", name, "--ca-file", head.folder / "head.pem").await_line()

    def copies(job):
        """The hosts on which a run of the job is alive."""
        runs = head.folder / f"{job}.runs"
        lines = runs.read_text().splitlines() if runs.exists() else []
        return [host for pid, host in map(str.split, lines) if alive(int(pid))]

    join("node-1")
    head.submit("--", "sh", "-c", SCRIPT, "plain")
    leased = head.submit("--lease", "--", "sh", "-c", SCRIPT, "leased")
    wait_until(lambda: copies("plain") == copies("leased") == ["node-1"], "both jobs to start")
    join("node-2")

    network.cut("node-1")
    wait_until(lambda: copies("plain") == copies("leased") == ["node-2"], "both jobs to move")
    assert [host["state"] for host in head.json("hosts")] == ["lost", "ready"]

    network.reconnect("node-1")
    wait_until(lambda: head.json("hosts")[0]["state"] == "ready", "node-1 to join again")
    assert copies("plain") == copies("leased") == ["node-2"]
    assert not list(head.folder.glob("*.overlapped"))
    wait_until(lambda: not list(head.folder.glob(".tenure-fence-*")), "the marker to go")
    assert head.job(leased)["lease"]
    head.tenure("audit", "verify")
