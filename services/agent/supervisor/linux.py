"""What the launcher and the supervisors both ask of Linux: orphans, signals and a steady clock."""

import ctypes
import errno
import os
import resource
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_SETTABLE_SIGNALS = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
_LIMITS = sorted({number for name, number in vars(resource).items() if name.startswith("RLIMIT_")})

_prctl = ctypes.CDLL(None, use_errno=True).prctl


def boot_seconds() -> float:
    """A clock that nobody can set."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def lead_session(name: str) -> None:
    """Leave the parent's session, and inherit every orphan below, however it was detached."""
    os.setsid()
    set_name(name)
    if _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a child subreaper")


def set_name(name: str) -> None:
    _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def set_all_signals(action: signal.Handlers) -> None:
    signal.set_wakeup_fd(-1)
    for number in _SETTABLE_SIGNALS:
        signal.signal(number, action)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def leave_signals_to_main_thread() -> None:
    """A signal that another thread took might be noted only after the main thread had looked."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGCHLD})


def close_all_but(files: Iterable[int]) -> None:
    """The standard three stay open too."""
    for kept, next_kept in pairwise([2, *sorted(files), os.sysconf("SC_OPEN_MAX")]):
        os.closerange(kept + 1, next_kept)


def reap() -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have ended, by pid, and whether any child is left."""
    ended: dict[int, int] = {}
    with suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return ended, True
            code = os.waitstatus_to_exitcode(status)
            ended[pid] = code if code >= 0 else 128 - code
    return ended, False


def reaped_cpu_ms() -> int:
    """What all the children that were ever reaped have used."""
    times = os.times()
    return round(1000 * (times.children_user + times.children_system))


def inherited_settings() -> tuple[object, ...]:
    """What a child takes from this process, and any other of its account may change."""
    with open("/proc/self/oom_score_adj", "rb", buffering=0) as file:  # noqa: PTH123
        oom_score = file.read()
    scheduling = os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0)
    return oom_score, scheduling, os.sched_getaffinity(0), *map(resource.getrlimit, _LIMITS)


class SignalPipe:
    """Turns signals into bytes that `poll` can wait for."""

    def __init__(self, *numbers: int) -> None:
        self._reader, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def fileno(self) -> int:
        return self._reader

    def take(self) -> bytes:
        return read_ready(self._reader) or b""

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        os.close(self._reader)
        os.close(self._writer)


def read_ready(pipe: int, most: int = 65536) -> bytes | None:
    """What a non-blocking pipe holds: None if nothing yet, and empty at its end."""
    try:
        return os.read(pipe, most)
    except BlockingIOError:
        return None


# MERGED: The calls of Linux that neither Python nor the C library has a function for.

_NAMES = ("bpf", "set_mempolicy", "statx", "setgroups", "setfsuid", "setfsgid")
_BY_MACHINE = {
    "x86_64": (321, 238, 332, 116, 122, 123),
    "aarch64": (280, 237, 291, 159, 151, 152),
    "ppc64le": (361, 261, 383, 81, 138, 139),
}
_NUMBERS = dict(zip(_NAMES, _BY_MACHINE.get(os.uname().machine, ()), strict=False))

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long


def system_call(name: str, *arguments: "int | bytes | ctypes.Array[ctypes.c_char]") -> int:
    if name not in _NUMBERS:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = _syscall(ctypes.c_long(_NUMBERS[name]), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
