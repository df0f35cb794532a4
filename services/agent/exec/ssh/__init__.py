"""The SSH server that runs inside a run, one process for each connection.

    ssh ── its ProxyCommand, `tenure ssh-proxy` ── the exec stream ── this server

The exec helper starts it with the run's limits and account, and with the stream as its standard
input. The API has checked by then that the client owns the job, so the server asks for no key.

    server     the connection, and its forwarded ports
    sessions   commands and terminals
    files      SFTP, which scp uses too
"""

import json
import os
import sys
from typing import NoReturn

from tenure.services.agent.supervisor.accounts import plain_environment
from tenure.services.agent.supervisor.run_folder import RunRequest


def exec_server(run: RunRequest) -> NoReturn:
    """Become the server. The request holds the job's environment, so it goes in a private file."""
    with os.fdopen(os.memfd_create("run", flags=0), "w") as request:
        json.dump(run, request)
        request.seek(0)
        argv = [sys.executable, "-E", "-P", "-m", __name__, str(request.fileno())]
        try:
            os.execve(argv[0], argv, plain_environment(os.getuid()))
        except OSError as error:
            os.write(2, os.fsencode(f"tenure: cannot run {argv[0]}: {error.strerror}\n"))
            raise
