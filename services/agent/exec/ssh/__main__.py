"""`exec_server` runs this module, with the number of a file that holds the run's request."""

import asyncio
import os
import sys
from contextlib import suppress

import asyncssh

from tenure.services.agent.exec.ssh.server import serve
from tenure.services.agent.supervisor.run_folder import RunRequest

if __name__ == "__main__":
    with os.fdopen(int(sys.argv[1])) as file:
        run = RunRequest.from_json(file.read())
    with suppress(asyncssh.DisconnectError, ConnectionError):  # The client left at once.
        asyncio.run(serve(run))
