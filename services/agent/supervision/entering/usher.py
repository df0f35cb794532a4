"""An usher: takes on the run's account and confinement, and only then hears a client's wish."""

import gc
import os
import signal
import socket
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

from tenure.schemas.http.exec_stream import Frame, Kind, frames
from tenure.services.agent.exec.session import SHELL, ExecSession, HandoverSocket, hand_over
from tenure.services.agent.exec.targets import PortTarget, ProcessTarget
from tenure.services.agent.supervisor import main_process, process_tree
from tenure.services.agent.supervisor.exec_socket import USHER, USHER_OF_A_TASK, tasks_of
from tenure.services.agent.supervisor.linux import close_all_but, set_name
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE, RunRequest
from tenure.services.agent.supervisor.start_errors import CannotStart

KEEPER_SECONDS = 30  # for a shell's keeper to load
KEEPER_LOOK_SECONDS = 0.05


class Refusal(Exception):
    """Its message follows "on HOST, "."""


def usher(request: RunRequest, connection: socket.socket, main: Collection[int]) -> None:
    _leave_supervisor(connection.fileno())
    try:
        main_process.join_run(request)
        opening = next(frames(connection.recv), None)
        if opening is not None and opening.kind is Kind.OPEN:
            _grant(opening.value, request, connection, main)
    except (Refusal, CannotStart) as refusal:
        _refuse(connection, str(refusal))
    except OSError as error:
        _refuse(connection, f"the run cannot be entered: {error.strerror or error}. Try again.")
    except (ValueError, TypeError):
        _refuse(connection, "the request cannot be read. Use a client of the cluster's version.")


def _leave_supervisor(kept: int) -> None:
    os.setsid()
    set_name(USHER)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.freeze()  # None of the supervisor's objects may close a number that has a new use.
    close_all_but([kept])
    # The owner is given the standard streams, and must not get the launcher's log with them.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    for stream in (1, 2):
        os.dup2(os.memfd_create("unused"), stream)


def _grant(
    wish: Any, request: RunRequest, connection: socket.socket, main: Collection[int]
) -> None:
    tag = request.variables[TAG_VARIABLE]
    match wish:
        case {"wish": "execute"}:
            program, session = _start(wish, request), os.urandom(8).hex()
            ExecSession(program, {"session": session}, HandoverSocket(tag, session)).run(connection)
        case {"wish": "resume", "session": str(session)}:
            _resume(connection, tag, session)
        case {"wish": "attach"}:
            _attach(connection, wish, tag)
        case {"wish": "connect", "port": int(port)} if 0 < port < 65536:
            ExecSession(_connect(port), {}, None).run(connection)
        case {"wish": "signal", "number": int(number)} if 0 <= number < signal.NSIG:
            tasks = [task.pid for task in tasks_of(os.getppid())] if wish.get("tasks") else []
            process_tree.send_signal([*(main if wish.get("main") else ()), *tasks], number)
            connection.sendall(Frame.of(Kind.OPENED, {}).encode())
        case _:
            raise Refusal("there is no such request, port or signal. Check its number.")


def _start(wish: dict[str, Any], request: RunRequest) -> ProcessTarget:
    folder = os.path.join(request.folder, wish.get("folder") or "")  # noqa: PTH118
    request = request._replace(argv=list(wish.get("argv", ())), folder=os.path.normpath(folder))
    if is_task := bool(wish.get("stop_with_run")):
        set_name(USHER_OF_A_TASK)
    become = partial(main_process.become_guest, request, dict(wish.get("variables", {})), is_task)
    return ProcessTarget(become, wish.get("terminal"))


def _resume(connection: socket.socket, tag: str, session: str) -> None:
    try:
        hand_over(connection, None, tag, session)
    except ConnectionRefusedError:
        raise Refusal("the process was ended when its connection was lost.") from None


def _attach(connection: socket.socket, wish: Any, tag: str) -> None:
    for _ in range(round(KEEPER_SECONDS / KEEPER_LOOK_SECONDS)):
        with suppress(ConnectionRefusedError):
            return hand_over(connection, wish, tag, SHELL)
        time.sleep(KEEPER_LOOK_SECONDS)
    raise Refusal("the job has no shell to attach to. Use `tenure exec`.")


def _connect(port: int) -> PortTarget:
    try:
        return PortTarget(port)
    except PermissionError:
        raise Refusal(
            f"port {port} belongs to another account. Start your server on another port."
        ) from None
    except OSError:
        raise Refusal(f"nothing listens on port {port}. Start the server there first.") from None


def _refuse(connection: socket.socket, reason: str) -> None:
    with suppress(OSError):
        connection.sendall(Frame(Kind.REFUSED, reason.encode(errors="replace")).encode())
