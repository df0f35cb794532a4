"""The parts of Linux that the launcher and supervisors use: orphans, signals, a clock, syscalls."""

import ctypes
import errno
import os
import resource
import signal
import struct
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise

MAX_PIPE_BYTES = 1024 * 1024  # the most that a process can make a pipe hold

_PR_SET_KEEPCAPS = 8
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2
_CAPABILITY_VERSION = 0x20080522
_SETTABLE_SIGNALS = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
_RLIMITS = sorted({number for name, number in vars(resource).items() if name.startswith("RLIMIT_")})

_SYSCALL_NAMES = ("bpf", "set_mempolicy", "statx", "setgroups", "setfsuid", "setfsgid")
_SYSCALL_NUMBERS = {
    "x86_64": (321, 238, 332, 116, 122, 123),
    "aarch64": (280, 237, 291, 159, 151, 152),
    "ppc64le": (361, 261, 383, 81, 138, 139),
}
_SYSCALLS = dict(zip(_SYSCALL_NAMES, _SYSCALL_NUMBERS.get(os.uname().machine, ()), strict=False))

_libc = ctypes.CDLL(None, use_errno=True)
_prctl, _syscall = _libc.prctl, _libc.syscall
_syscall.restype = ctypes.c_long


def system_call(name: str, *arguments: "int | bytes | ctypes.Array[ctypes.c_char]") -> int:
    """Make a system call for which neither Python nor the C library has a suitable function."""
    if name not in _SYSCALLS:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = _syscall(ctypes.c_long(_SYSCALLS[name]), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def call_libc(name: str, *arguments: int | bytes | None) -> None:
    """Call a function of the C library that returns 0 unless it fails."""
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if getattr(_libc, name)(*words):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


@contextmanager
def keeping_only(capabilities: Collection[int]) -> Iterator[None]:
    """Leave root in this block. The process and its programs then have just these capabilities."""
    call_libc("prctl", _PR_SET_KEEPCAPS, 1, 0, 0, 0)
    yield
    high, low = divmod(sum(1 << each for each in capabilities), 1 << 32)
    sets = struct.pack("6I", *[low] * 3, *[high] * 3)  # effective, permitted and inheritable
    call_libc("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), sets)
    for each in capabilities:
        call_libc("prctl", _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, each, 0, 0)


def boot_seconds() -> float:
    """A clock that nobody can set, and that goes on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def become_subreaper(name: str) -> None:
    """Start a new session, and become the parent of every descendant that loses its own."""
    os.setsid()
    set_process_name(name)
    if _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a child subreaper")


def set_process_name(name: str) -> None:
    _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def set_all_signals(action: signal.Handlers) -> None:
    signal.set_wakeup_fd(-1)
    for number in _SETTABLE_SIGNALS:
        signal.signal(number, action)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def leave_signals_to_main_thread() -> None:
    """If another thread received a signal, the main thread might check for it too early."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGCHLD})


def close_all_but(files: Iterable[int]) -> None:
    """Standard input, output and error stay open too."""
    for kept, next_kept in pairwise([2, *sorted(files), os.sysconf("SC_OPEN_MAX")]):
        os.closerange(kept + 1, next_kept)


def shell_exit_code(returncode: int) -> int:
    """Python gives -N for a death by signal N, and a shell gives 128 + N."""
    return returncode if returncode >= 0 else 128 - returncode


def reap(on_each: Callable[[int], None] = lambda pid: None) -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have ended, by pid, and whether any child is left."""
    ended: dict[int, int] = {}
    with suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return ended, True
            on_each(pid)
            ended[pid] = shell_exit_code(os.waitstatus_to_exitcode(status))
    return ended, False


def reaped_cpu_ms() -> int:
    """The CPU time of all the children that this process has ever reaped."""
    times = os.times()
    return round(1000 * (times.children_user + times.children_system))


def inherited_settings() -> tuple[object, ...]:
    """The settings that children inherit, and that any process of this account can change."""
    with open("/proc/self/oom_score_adj", "rb", buffering=0) as file:  # noqa: PTH123
        oom_score = file.read()
    scheduling = os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0)
    return oom_score, scheduling, os.sched_getaffinity(0), *map(resource.getrlimit, _RLIMITS)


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

    def drain(self) -> bytes:
        """The numbers of the signals that have arrived since the last call."""
        return read_ready(self._reader) or b""

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        os.close(self._reader)
        os.close(self._writer)


def read_ready(pipe: int, most: int = 65536) -> bytes | None:
    """Read a non-blocking pipe. Returns None if it has no data yet, and b"" at its end."""
    try:
        return os.read(pipe, most)
    except BlockingIOError:
        return None


def write_all(file: int, data: bytes) -> None:
    while data:
        data = data[os.write(file, data) :]
