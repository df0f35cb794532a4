"""Runs the command or the shell of one SSH session, as `tenure exec` would start it.

As under sshd, a session that closes sends no signal, and only closes its terminal or pipes. So what
a program has left in the background goes on until the run ends. VS Code's server relies on that.
"""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Thread

import asyncssh

from tenure.schemas.http.exec_stream import CHUNK_BYTES
from tenure.services.agent.exec import terminals
from tenure.services.agent.exec.targets import END_OF_FILE, exit_code_of, fork_on
from tenure.services.agent.supervisor.main_process import exec_in_run
from tenure.services.agent.supervisor.run_folder import RunRequest

Session = asyncssh.SSHServerProcess[bytes]

# It is no login shell, since /etc/profile would replace the job's PATH. An image may lack bash.
SHELL = ("/bin/sh", "-c", 'export SHELL="$(command -v bash || echo /bin/sh)"; exec "$SHELL" "$@"')
# A job that was submitted over SSH has these, and they describe that connection.
STALE_VARIABLES = ("SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY")
# asyncssh looks for this on a channel when ssh reports that nobody reads its output any more.
END_OF_WRITE_HANDLER = "_process_eow_at_openssh_dot_com_request"


async def serve_session(run: RunRequest, session: Session) -> None:
    if session.subsystem is not None:
        session.stderr.write(b"tenure: the only subsystem is sftp.\n")
        return session.exit(1)
    command = _Command(run, session)
    setattr(session.channel, END_OF_WRITE_HANDLER, command.stop_output)
    copying_input = asyncio.create_task(command.copy_input())
    finishing = asyncio.create_task(command.finish())
    try:
        await session.wait_closed()
    finally:
        copying_input.cancel()
        finishing.cancel()
        await asyncio.gather(copying_input, finishing, return_exceptions=True)
        command.close()


class _Command:
    def __init__(self, run: RunRequest, session: Session) -> None:
        self._session = session
        self._has_terminal = session.term_type is not None
        if self._has_terminal:
            columns, rows, *_ = session.term_size
            self._input, its = terminals.open_terminal(rows, columns)
            self._outputs, files = {self._input: session.stdout}, (its, its, its)
        else:
            (its_input, self._input), output, errors = os.pipe(), os.pipe(), os.pipe()
            self._outputs = {output[0]: session.stdout, errors[0]: session.stderr}
            files = its_input, output[1], errors[1]
        self._is_output_wanted = True
        self._open_files = {self._input, *self._outputs}
        for file in self._open_files:
            os.set_blocking(file, False)
        arguments = () if session.command is None else ("-c", session.command)
        run = run._replace(argv=[*SHELL, "sh", *arguments])
        self._pid = fork_on(files, partial(exec_in_run, run, _variables(session), False))
        self._loop = asyncio.get_running_loop()
        self._exit_code: asyncio.Future[int] = self._loop.create_future()
        Thread(target=self._reap, daemon=True).start()

    async def copy_input(self) -> None:
        while True:
            try:
                if not (data := await self._session.stdin.read(CHUNK_BYTES)):
                    break
                await self._write(data)
            except asyncssh.TerminalSizeChanged as size:
                terminals.resize(self._input, size.height, size.width)
            except asyncssh.SignalReceived as received:
                self._signal(received.signal)
            except asyncssh.BreakReceived:
                self._signal("INT")
        if self._has_terminal:
            await self._write(END_OF_FILE)
        else:
            self._close(self._input)

    async def finish(self) -> None:
        """Send all the output, and then the exit code, which closes the session."""
        async with asyncio.TaskGroup() as tasks:
            for file, writer in self._outputs.items():
                tasks.create_task(self._copy_output(file, writer))
        self._session.exit(await asyncio.shield(self._exit_code))

    def stop_output(self, _request: object) -> bool:
        """The pipe is closed after its next data, so that the program gets SIGPIPE."""
        self._is_output_wanted = False
        return True

    def close(self) -> None:
        for file in list(self._open_files):
            self._close(file)

    def _close(self, file: int) -> None:
        self._open_files.remove(file)
        os.close(file)

    async def _copy_output(self, file: int, writer: asyncssh.SSHWriter[bytes]) -> None:
        """Read a pipe to its end, but a terminal until the exit, as background jobs hold it."""
        until = [self._exit_code] if self._has_terminal else []
        while (data := terminals.read_some(file)) != b"":
            if data and writer is self._session.stdout and not self._is_output_wanted:
                if self._has_terminal:  # The input uses the same file.
                    return self._session.close()
                return self._close(file)
            if data:
                writer.write(data)
                await writer.drain()
            elif until and self._exit_code.done():
                break
            else:
                await self._wait_for(file, self._loop.add_reader, self._loop.remove_reader, *until)
        return None

    async def _write(self, data: bytes) -> None:
        """If the program has closed its input, the data is dropped."""
        with suppress(OSError):
            while data:
                try:
                    data = data[os.write(self._input, data) :]
                except BlockingIOError:
                    loop = self._loop
                    await self._wait_for(self._input, loop.add_writer, loop.remove_writer)

    async def _wait_for(
        self,
        file: int,
        watch: Callable[[int, Callable[[], object]], None],
        unwatch: Callable[[int], object],
        *others: asyncio.Future[int],
    ) -> None:
        """Until the file is ready, or one of the `others` is done."""
        ready: asyncio.Future[int] = self._loop.create_future()
        watch(file, ready.cancel)  # Unlike `set_result`, this may be called twice.
        try:
            await asyncio.wait([ready, *others], return_when=asyncio.FIRST_COMPLETED)
        finally:
            unwatch(file)

    def _signal(self, name: str) -> None:
        if not self._exit_code.done():
            with suppress(KeyError, OSError):
                os.killpg(self._pid, signal.Signals[f"SIG{name}"])

    def _reap(self) -> None:
        code = exit_code_of(self._pid)
        with suppress(RuntimeError):  # The connection has ended, and its loop with it.
            self._loop.call_soon_threadsafe(self._exit_code.set_result, code)


def _variables(session: Session) -> dict[str, str | None]:
    own = {"TERM": session.term_type, "SSH_AUTH_SOCK": session.channel.get_agent_path()}
    return {**dict.fromkeys(STALE_VARIABLES), **session.env, **own}
