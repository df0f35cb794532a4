"""Serves one SSH connection on standard input. What it writes to standard error, `ssh` shows."""

import asyncio
import os
import signal
import socket
import sys
from functools import partial

import asyncssh

from tenure.schemas.system.loopback import is_loopback, server_uid
from tenure.services.agent.exec.ssh.files import RunFiles
from tenure.services.agent.exec.ssh.sessions import serve_session
from tenure.services.agent.supervisor.run_folder import RunRequest

# ssh reports that its output was closed, as by `| head`, only if the version starts with OpenSSH.
VERSION = "OpenSSH_compatible Tenure"


class RunServer(asyncssh.SSHServer):
    """It listens on no port for its client, since other accounts on the host could connect."""

    def begin_auth(self, username: str) -> bool:
        return False

    # The library joins a forwarder to the channel, as for its own, but its types leave that out.
    async def connection_requested(  # type: ignore[override]
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> asyncssh.SSHForwarder:
        """For `ssh -L` and `ssh -D`. Another account's server on this host gets no data."""
        connect = asyncio.get_running_loop().create_connection
        try:
            transport, forwarder = await connect(asyncssh.SSHForwarder, dest_host, dest_port)
            is_allowed = is_ours_or_remote(transport.get_extra_info("socket"))
        except (OSError, OverflowError, ValueError) as error:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(error)) from error
        if not is_allowed:
            transport.abort()
            reason = f"port {dest_port} belongs to another account. Start your server on another."
            _tell(reason)
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, reason)
        return asyncssh.SSHForwarder(forwarder)

    def unix_connection_requested(self, dest_path: str) -> bool:
        return True

    def server_requested(self, listen_host: str, listen_port: int) -> bool:
        _tell("ssh -R is refused, since every account on the host could use that port.")
        return False


def is_ours_or_remote(connection: socket.socket) -> bool:
    peer = connection.getpeername()[0]
    is_local = is_loopback(peer) or peer == connection.getsockname()[0]
    return not is_local or server_uid(connection) == os.geteuid()


def _tell(text: str) -> None:
    print(f"tenure: {text}", end="\r\n", file=sys.stderr)  # The terminal may be in raw mode.


async def serve(run: RunRequest) -> None:
    connection = await asyncssh.run_server(
        socket.socket(fileno=0),
        server_factory=RunServer,
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        server_version=VERSION,
        gss_host=None,
        process_factory=partial(serve_session, run),
        sftp_factory=partial(RunFiles, run),
        agent_forwarding=run.container is None,  # A container could not see the agent's socket.
        encoding=None,
        line_editor=False,
    )
    # The helper sends this once the client has gone. Closing removes the agent's socket.
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, connection.abort)
    await connection.wait_closed()
