"""The agent's end of the launcher: starts one, and another if it dies. Every call here blocks."""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

from tenure.services.agent.supervision.run_folder import Request

_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from tenure.services.agent.supervision.launcher import main; main(int(sys.argv[2]))"
)


class LauncherHandle:
    def __init__(self, log_file: Path) -> None:
        self._log_file = log_file
        self._lock = threading.Lock()
        self._channel: socket.socket | None = None

    def warm_up(self) -> None:
        with self._lock:
            self._connected()

    def send(self, request: Request, control: int) -> None:
        """From here on the run's FIFO has a reader, whatever becomes of the agent."""
        account = [json.dumps(request.account).encode()]
        file = os.memfd_create("request")
        try:
            os.pwrite(file, json.dumps(request).encode(), 0)
            with self._lock:
                try:
                    socket.send_fds(self._connected(), account, [control, file])
                except ConnectionError:
                    self.close()
                    socket.send_fds(self._connected(), account, [control, file])
        finally:
            os.close(file)

    def close(self) -> None:
        """The launcher then ends with the last of its supervisors."""
        if self._channel is not None:
            self._channel.close()
            self._channel = None

    def _connected(self) -> socket.socket:
        if self._channel is None:
            self._channel = self._start()
        return self._channel

    def _start(self) -> socket.socket:
        ours, its = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        packages = Path(__file__).absolute().parents[3]  # the folder that holds `tenure`
        # It gets none of the agent's environment, terminal or pipes: not its token, nor its fate.
        python = [sys.executable, "-I", "-S", "-X", "utf8"]
        with ours, its, self._log_file.open("ab") as log:
            started = subprocess.run(
                [*python, "-c", _BOOTSTRAP, str(packages), str(its.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[its.fileno()],
                cwd="/",
                env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                start_new_session=True,
            )
            if started.returncode:
                raise OSError(0, "the launcher did not start; launcher.log says why")
            return ours.dup()
