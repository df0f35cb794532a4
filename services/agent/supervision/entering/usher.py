"""The exec helper: the process that a supervisor forks for each connection to its exec socket.

It takes on the run's limits and account, and only then reads what the client asks for.
`tenure.services.agent.exec` shows the whole path of a connection.

This file belongs in that package, but a supervisor of 0.1.0 that runs through an upgrade imports it
from here, and calls `usher`. Such a process still holds 0.1.0's `errors`, `limits`, `units` and
`out_of_memory` of `tenure.schemas`, so nothing that this file imports may need newer ones.
"""

import gc
import json
import os
import signal
import socket
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

from tenure.schemas.http.exec_stream import Frame, FrameKind, read_frames
from tenure.services.agent.exec.session import ExecSession, HandoverSocket, hand_over
from tenure.services.agent.exec.shell import as_in_shell, hand_to_shell
from tenure.services.agent.exec.ssh import exec_server
from tenure.services.agent.exec.targets import PortTarget, ProcessTarget
from tenure.services.agent.supervisor import main_process, process_tree
from tenure.services.agent.supervisor.exec_socket import HELPER_NAME, TASK_HELPER_NAME, tasks_of
from tenure.services.agent.supervisor.linux import close_all_but, set_process_name
from tenure.services.agent.supervisor.run_folder import RunRequest
from tenure.services.agent.supervisor.start_errors import CannotStart


class ExecRefused(Exception):
    """The client shows its message after "on HOST, "."""


def usher(run: RunRequest, connection: socket.socket, main_pids: Collection[int]) -> None:
    """Serve one connection, in a fresh fork of the run's supervisor."""
    run = RunRequest.from_json(json.dumps(run))  # An older supervisor's lacks the newer fields.
    _detach_from_supervisor(connection.fileno())
    try:
        main_process.join_run(run)
        opening = next(read_frames(connection.recv), None)
        if opening is not None and opening.kind is FrameKind.OPEN:
            _serve(opening.value, run, connection, main_pids)
    except (ExecRefused, CannotStart) as refusal:
        _refuse(connection, str(refusal))
    except OSError as error:
        _refuse(connection, f"the run cannot be entered: {error.strerror or error}. Try again.")
    except (ValueError, TypeError):
        _refuse(connection, "the request cannot be read. Use a client of the cluster's version.")


def _detach_from_supervisor(connection: int) -> None:
    os.setsid()
    set_process_name(HELPER_NAME)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.freeze()  # Collecting one of the supervisor's sockets would close a reused descriptor.
    close_all_but([connection])
    # `join_run` makes the job's owner the owner of standard output and error. Those are still the
    # launcher's log, so that moves to another descriptor first.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    for stream in (1, 2):
        os.dup2(os.memfd_create("unused"), stream)


def _serve(
    request: Any, run: RunRequest, connection: socket.socket, main_pids: Collection[int]
) -> None:
    match request:
        case {"wish": "execute"}:
            _serve_process(_start(request, run), connection, run.tag)
        case {"wish": "ssh"}:
            server = ProcessTarget(partial(exec_server, as_in_shell(run)), on_socket=True)
            _serve_process(server, connection, run.tag)
        case {"wish": "resume", "session": str(session)}:
            _resume(connection, run.tag, session)
        case {"wish": "attach"}:
            if not hand_to_shell(connection, request, run.tag):
                raise ExecRefused("the job has no shell to attach to. Use `tenure exec`.")
        case {"wish": "connect", "port": int(port)} if 0 < port < 65536:
            ExecSession(_connect(port), {}).run(connection)
        case {"wish": "signal", "number": int(number)} if 0 <= number < signal.NSIG:
            tasks = [task.pid for task in tasks_of(os.getppid())] if request.get("tasks") else []
            process_tree.send_signal([*(main_pids if request.get("main") else ()), *tasks], number)
            connection.sendall(Frame.of(FrameKind.OPENED, {}).encode())
        case _:
            raise ExecRefused("there is no such request, port or signal. Check its number.")


def _serve_process(process: ProcessTarget, connection: socket.socket, tag: str) -> None:
    session = os.urandom(8).hex()
    ExecSession(process, {"session": session}, HandoverSocket(tag, session)).run(connection)


def _start(request: dict[str, Any], run: RunRequest) -> ProcessTarget:
    run = as_in_shell(run)
    folder = os.path.join(run.folder, request.get("folder") or "")  # noqa: PTH118
    run = run._replace(argv=list(request.get("argv", ())), folder=os.path.normpath(folder))
    if is_task := bool(request.get("stop_with_run")):
        set_process_name(TASK_HELPER_NAME)
    execute = partial(main_process.exec_in_run, run, dict(request.get("variables", {})), is_task)
    return ProcessTarget(execute, request.get("terminal"))


def _resume(connection: socket.socket, tag: str, session: str) -> None:
    try:
        hand_over(connection, None, tag, session)
    except ConnectionRefusedError:
        raise ExecRefused("the process was ended when its connection was lost.") from None


def _connect(port: int) -> PortTarget:
    try:
        return PortTarget(port)
    except PermissionError:
        reason = f"port {port} belongs to another account. Start your server on another port."
    except OSError:
        reason = f"nothing listens on port {port}. Start the server there first."
    raise ExecRefused(reason)


def _refuse(connection: socket.socket, reason: str) -> None:
    with suppress(OSError):
        connection.sendall(Frame(FrameKind.REFUSED, reason.encode(errors="replace")).encode())
