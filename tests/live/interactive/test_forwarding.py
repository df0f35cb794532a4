"""A forwarded port connects only processes of its owner's account, at both ends."""

import os
import socket
from contextlib import suppress
from functools import partial

import pytest

from tenure.schemas.system.loopback import client_uid
from tenure.services.agent.exec.targets import PortTarget
from tenure.services.cli.commands.interactive.forwarding import Forwarder, PortPair
from tenure.services.client.exec_client import ExecClient
from tests.support.live import pretend_config
from tests.support.waiting import PATIENCE_SECONDS

ANOTHER_UID = 54321


@pytest.fixture
def disown(monkeypatch):
    """Gives a socket to another account. Without root, this process fakes its own uid."""

    def disown(sock):
        if os.getuid() == 0:
            os.fchown(sock.fileno(), ANOTHER_UID, -1)
        else:
            monkeypatch.setattr(os, "geteuid", lambda: ANOTHER_UID)

    return disown


def test_only_the_owner_gets_through_the_local_port(new_cluster, disown, capfd):
    cluster = new_cluster(pretend_config()).start()
    job = cluster.submit("--", "sleep", 1000)
    cluster.await_state(job, "running")
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = partial(ExecClient(cluster.url, cluster.token).connect, job)
        Forwarder(PortPair(0, server.getsockname()[1])).start(connect)
        local = "127.0.0.1", int(capfd.readouterr().err.split()[1].split(":")[1])
        with socket.create_connection(local) as owner, server.accept()[0] as served:
            served.sendall(b"private")
            assert owner.recv(99) == b"private"

        with socket.socket() as stranger, suppress(ConnectionResetError):
            disown(stranger)
            stranger.connect(local)
            stranger.settimeout(PATIENCE_SECONDS)
            assert stranger.recv(99) == b""
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "another account was refused" in capfd.readouterr().err


def test_a_closed_connection_has_no_owner():
    """The kernel lists such a socket as root's, and what it sent can still be read."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        caller = socket.create_connection(server.getsockname())
        with server.accept()[0] as accepted:
            assert client_uid(accepted) == os.geteuid()
            caller.close()
            assert client_uid(accepted) is None


def test_nothing_is_forwarded_to_another_accounts_server(disown):
    with socket.create_server(("127.0.0.1", 0)) as server:
        PortTarget(server.getsockname()[1]).hang_up()
        disown(server)
        with pytest.raises(PermissionError):
            PortTarget(server.getsockname()[1])
