"""One run's processes, as the agent sees them through the run's folder."""

from __future__ import annotations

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
from tenure.services.agent.supervisor import cleanup, process_tree
from tenure.services.agent.supervisor.control import (
    Contact,
    Control,
    encode_over_limit,
    encode_renewal,
)
from tenure.services.agent.supervisor.run_folder import (
    TAG_VARIABLE,
    RunFolder,
    RunRecord,
    RunRequest,
    boot_id,
    sync_folders,
)
from tenure.services.agent.supervisor.supervisor import KILL_ROUND_SECONDS


class SupervisorHandle:
    def __init__(self, folder: RunFolder, disk: IoThreads) -> None:
        self.folder = folder
        self._disk = disk
        self._control: int | None = None  # the FIFO's writing end

    @property
    def is_supervised(self) -> bool:
        return self._control is not None

    def adopt(self) -> RunRecord | None:
        """Take over from an earlier agent. None if that died before it could launch the run."""
        try:
            self._control = os.open(self.folder.control, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT):  # no reader, or no FIFO
                raise
        record = self.folder.read()
        if self._control is None and not record.started and record.ending is None:
            self.folder.delete()
            return None
        return record

    def launch(self, launcher: LauncherHandle, record: RunRecord, request: RunRequest) -> None:
        self.folder.path.mkdir()
        self.folder.write(record, durable=False)  # This takes the room for the exit status.
        os.mkfifo(self.folder.control, 0o600)
        reader = os.open(self.folder.control, os.O_RDWR | os.O_NONBLOCK)
        try:
            self._control = os.open(self.folder.control, os.O_WRONLY | os.O_NONBLOCK)
            launcher.send(request, reader)
        finally:
            os.close(reader)

    def record_unlaunched(self, record: RunRecord) -> None:
        """Keep a later agent from launching a run that this one is about to report as over."""
        with suppress(OSError):  # A full disk must be reported too.
            self.folder.path.mkdir(exist_ok=True)
            self.folder.write(record, durable=True)
            sync_folders(self.folder.path, self.folder.path.parent)

    def tell(self, order: Control) -> None:
        self._send(order.value)

    def renew(self, since: float) -> None:
        self._send(encode_renewal(since))

    def note_contact(self, until: float) -> None:
        self._send(Contact(until).encode())

    def kill_for(self, reason: str) -> None:
        self._send(encode_over_limit(reason))

    async def wait(self) -> RunRecord:
        """How the run ended, once nothing of it is left."""
        await self._unread()
        record = await self._disk.do(self.folder.read)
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
        return await self._see_to_aftermath(record._replace(ending=Ending.VANISHED, detail=detail))

    def close(self) -> None:
        control, self._control = self._control, None
        if control is not None:
            os.close(control)

    def _send(self, message: bytes) -> None:
        if self._control is not None:
            with suppress(BrokenPipeError, BlockingIOError):
                os.write(self._control, message)

    async def _unread(self) -> None:
        """A FIFO that loses its last reader wakes its writers with an error."""
        if self._control is None:
            return
        loop, unread = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._control, unread.set)
        try:
            await unread.wait()
        finally:
            loop.remove_reader(self._control)
            self.close()

    async def _see_to_aftermath(self, record: RunRecord) -> RunRecord:
        """If the agent stops meanwhile, the next one starts it again."""
        if not (duties := await self._disk.do(cleanup.pending_cleanup, self.folder)):
            return record
        called_off = threading.Event()
        try:
            return await asyncio.to_thread(
                cleanup.run_cleanup, self.folder, duties, record, called_off.is_set
            )
        finally:
            called_off.set()

    async def _kill_orphans(self, tag: str) -> None:
        """The launcher has done this already, unless it was killed too."""
        while tag and (
            orphans := await self._disk.do(process_tree.with_variable, TAG_VARIABLE, tag)
        ):
            process_tree.send_signal(orphans, signal.SIGKILL)
            await asyncio.sleep(KILL_ROUND_SECONDS)


# MERGED: The agent's end of the launcher: starts one, and another if it dies. Every call here blocks.

_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from tenure.services.agent.supervisor.launcher import main; main(int(sys.argv[2]))"
)


class LauncherHandle:
    def __init__(self, log_file: Path) -> None:
        self._log_file = log_file
        self._lock = threading.Lock()
        self._channel: socket.socket | None = None

    def warm_up(self) -> None:
        with self._lock:
            self._connected()

    def send(self, request: RunRequest, control: int) -> None:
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
        packages = Path(__file__).absolute().parents[4]  # the folder that holds `tenure`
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
