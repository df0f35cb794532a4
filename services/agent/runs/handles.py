"""The agent's handles on the launcher, which forks supervisors, and on one run's supervisor.

Neither is the agent's child, so both outlive it. Orders go to a supervisor through a FIFO in the
run's folder. It writes the exit to the record there, and closes the FIFO once no process is left.
"""

import asyncio
import errno
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from tenure.schemas.jobs import Ending
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.supervisor import cleanup, control, process_tree
from tenure.services.agent.supervisor.run_folder import (
    TAG_VARIABLE,
    RunFolder,
    RunRecord,
    RunRequest,
    boot_id,
    sync_folders,
)
from tenure.services.agent.supervisor.supervisor import KILL_ROUND_SECONDS

_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from tenure.services.agent.supervisor.launcher import main; main(int(sys.argv[2]))"
)


class LauncherHandle:
    """Starts the launcher, and another if that one dies. Every call here blocks."""

    def __init__(self, log_file: Path) -> None:
        self._log_file = log_file
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    def start(self) -> None:
        with self._lock:
            self._connect()

    def send(self, request: RunRequest, fifo: int) -> None:
        """Passes on the FIFO's reading end, so it stays open whatever becomes of the agent."""
        account = [json.dumps(request.account).encode()]
        file = os.memfd_create("request")
        try:
            os.pwrite(file, json.dumps(request).encode(), 0)
            with self._lock:
                try:
                    socket.send_fds(self._connect(), account, [fifo, file])
                except ConnectionError:
                    self.close()
                    socket.send_fds(self._connect(), account, [fifo, file])
        finally:
            os.close(file)

    def close(self) -> None:
        """The launcher then exits, once the last of its supervisors has."""
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _connect(self) -> socket.socket:
        if self._socket is None:
            self._socket = self._spawn()
        return self._socket

    def _spawn(self) -> socket.socket:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        packages = Path(__file__).absolute().parents[4]  # This folder holds `tenure`.
        python = [sys.executable, "-I", "-S", "-X", "utf8"]
        # It must not inherit the agent's token, nor die with the agent's terminal or pipes.
        with ours, theirs, self._log_file.open("ab") as log:
            started = subprocess.run(
                [*python, "-c", _BOOTSTRAP, str(packages), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                cwd="/",
                env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                start_new_session=True,
            )
            if started.returncode:
                raise OSError(0, "the launcher did not start; launcher.log says why")
            return ours.dup()


class SupervisorHandle:
    def __init__(self, folder: RunFolder, io: IoThreads) -> None:
        self.folder = folder
        self._io = io
        self._fifo: int | None = None  # This is the FIFO's writing end.

    @property
    def is_connected(self) -> bool:
        return self._fifo is not None

    def adopt(self) -> RunRecord | None:
        """Connects to an earlier agent's run. Returns None if that agent never launched it."""
        try:
            self._fifo = os.open(self.folder.control, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT):  # ENXIO means it has no reader.
                raise
        record = self.folder.read()
        if self._fifo is None and not record.started and record.ending is None:
            self.folder.delete()
            return None
        return record

    def launch(self, launcher: LauncherHandle, record: RunRecord, request: RunRequest) -> None:
        self.folder.path.mkdir(exist_ok=True)  # It may have the record of the run's files.
        self.folder.write(record, durable=False)  # This reserves disk space for the exit status.
        os.mkfifo(self.folder.control, 0o600)
        reader = os.open(self.folder.control, os.O_RDWR | os.O_NONBLOCK)
        try:
            self._fifo = os.open(self.folder.control, os.O_WRONLY | os.O_NONBLOCK)
            launcher.send(request, reader)
        finally:
            os.close(reader)

    def record_unlaunched(self, record: RunRecord) -> None:
        """Keeps a later agent from launching a run that this one is about to report as ended."""
        with suppress(OSError):  # A launch that failed for a full disk must still be reported.
            self.folder.path.mkdir(exist_ok=True)
            self.folder.write(record, durable=True)
            sync_folders(self.folder.path, self.folder.path.parent)

    def send(self, order: control.Control) -> None:
        self._write(order.value)

    def renew_lease(self, since: float) -> None:
        self._write(control.encode_renewal(since))

    def extend_contact(self, until: float) -> None:
        self._write(control.encode_contact(until))

    def extend_terms(self, terms: control.RunTerms) -> None:
        self._write(control.encode_extension(terms))

    def kill_over_limit(self, reason: str) -> None:
        self._write(control.encode_over_limit(reason))

    async def wait(self) -> RunRecord:
        """Waits until no process of the run is left, and returns how it ended."""
        await self._wait_until_closed()
        record = await self._io.run(self.folder.read)
        if record.ending is not None:
            return record
        if not record.started:
            detail = "no supervisor could be started"
            return record._replace(ending=Ending.LAUNCH_FAILED, detail=detail)
        if record.boot in ("", boot_id()):
            await self._kill_orphans(record.tag)
            detail = "its supervisor was killed"
        else:
            detail = "the host was restarted"
        return await self._finish_cleanup(record._replace(ending=Ending.VANISHED, detail=detail))

    def close(self) -> None:
        fifo, self._fifo = self._fifo, None
        if fifo is not None:
            os.close(fifo)

    def _write(self, message: bytes) -> None:
        if self._fifo is not None:
            with suppress(BrokenPipeError, BlockingIOError):
                os.write(self._fifo, message)

    async def _wait_until_closed(self) -> None:
        """When a FIFO loses its last reader, its writing end polls as ready, with an error."""
        if self._fifo is None:
            return
        loop, closed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._fifo, closed.set)
        try:
            await closed.wait()
        finally:
            loop.remove_reader(self._fifo)
            self.close()

    async def _kill_orphans(self, tag: str) -> None:
        """The launcher has done this already, unless it was killed along with the supervisor."""
        while tag and (pids := await self._io.run(process_tree.with_variable, TAG_VARIABLE, tag)):
            process_tree.send_signal(pids, signal.SIGKILL)
            await asyncio.sleep(KILL_ROUND_SECONDS)

    async def _finish_cleanup(self, record: RunRecord) -> RunRecord:
        """Runs the scripts that a dead supervisor left. If the agent stops, the next one does."""
        if not (pending := await self._io.run(cleanup.pending_cleanup, self.folder)):
            return record
        cancelled = threading.Event()
        try:
            return await asyncio.to_thread(
                cleanup.run_cleanup, self.folder, pending, record, cancelled.is_set
            )
        finally:
            cancelled.set()
