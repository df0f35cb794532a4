"""A supervisor's process: it takes one run after another from its launcher, for as long as asked.

A new process costs several times what a short run does, for each page that it first writes to.
"""

import os
import signal
import socket
from contextlib import suppress

from tenure.services.agent.supervision.kernel import inherited_settings
from tenure.services.agent.supervision.run_folder import Request
from tenure.services.agent.supervision.supervisor import supervise


def serve(launcher: socket.socket) -> None:
    """A request is two open files. The answer, a byte, says that nothing of its run is left."""
    settings = inherited_settings()  # A job may `renice` its parent, and the next must not pay.
    with suppress(ConnectionError):  # The launcher was killed.
        while files := socket.recv_fds(launcher, 1, 2)[1]:
            control, request_file = files
            os.set_inheritable(control, False)
            with open(request_file, "rb", buffering=0) as file:  # noqa: PTH123
                request = Request.from_json(file.read())
            if not supervise(request, control) or inherited_settings() != settings:
                return
            os.close(control)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            launcher.send(b".")
