"""The PID and mount namespaces of a run that may be suspended, and the processes above its ranks.

The run's pids are its own, so they are free wherever it is restored. It has a /proc to match, and
its own terminals, whose numbers are free too. It sees every other mount of the host.

    init    is pid 1, which ignores any signal that it does not catch, so no rank may be that
    reaper  adopts the run's orphans, so that a dump of all that is below it misses none
    parent  starts the ranks, and reports their exit codes through a pipe

The reaper and the parent are in the image, so they take the owner's account, as CRIU does. The
owner can then run code in them, so they are under the run's limits.

CRIU gives restored orphans to the nearest reaper that is running already. So each restore starts a
new reaper, which takes over from the one in the image.
"""

import json
import os
import re
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from tenure.schemas.system.run_variables import RUN_FILE
from tenure.services.agent.supervisor import accounts, linux, main_process, process_tree
from tenure.services.agent.supervisor.main_process import ChildPipes
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE, RunRequest
from tenure.services.agent.supervisor.start_errors import CannotStart, cause_of

# Pids wrap around to 300, so a run that starts above that never takes these for itself.
REAPER_PIDS, RESTORER_PID, PARENT_PID = (2, 3), 4, 301
KILLED_CODE = 128 + signal.SIGKILL

_NEW_TIME, _NEW_MOUNTS, _NEW_PIDS = 0x80, 0x20000, 0x20000000
_NO_SUID, _NO_DEVICES, _NO_EXEC, _RECURSIVE, _SLAVE = 0x2, 0x4, 0x8, 0x4000, 0x80000
_BIND = 0x1000
_CLOCKS = {"monotonic": time.CLOCK_MONOTONIC, "boottime": time.CLOCK_BOOTTIME}
_NANOSECONDS = 10**9

# All three processes end up as this program. CRIU refuses a process that still has files of the
# host's mount namespace mapped, and after an exec none holds the supervisor's memory either.
# It leaves root only after the exec, so a run starts even if its owner may not run this Python.
_WAITER = """
import os, sys, time
with open("/proc/self/comm", "w") as name:
    if ids := list(map(int, sys.argv[2:])):
        import ctypes
        os.setgroups(ids[2:])
        os.setgid(ids[1])
        os.setuid(ids[0])
        ctypes.CDLL(None).prctl(4, 1)  # PR_SET_DUMPABLE gives the owner its files in /proc.
    name.write(sys.argv[1])
try:
    while True:
        pid, status = os.wait()
        os.write(1, b"%d %d\\n" % (pid, os.waitstatus_to_exitcode(status)))
except OSError:
    pass
try:
    while os.getpid() == 1:  # Its exit would kill the commands of `tenure exec`.
        os.kill(-1, 0)
        time.sleep(0.02)
except OSError:
    os._exit(0)
"""


class Namespace:
    """Call `start` or `restore` once, and then `has_started` until it is true."""

    def __init__(self, request: RunRequest, poll: "select.poll") -> None:
        self.init: int | None = None  # its pid on the host, until it has been reaped
        self.reaper = REAPER_PIDS[0]  # This and all other pids are those of the namespace.
        self.ranks: dict[int, int] = {}  # the ranks that run, by pid
        self.pipe_names: list[str] = []  # those of standard output, error, and the exit codes
        self._request = request
        self._poll = poll
        self._exits, self._exits_writer = os.pipe()
        self._status, self._status_writer = os.pipe()
        self._status_text = b""
        for reader in (self._exits, self._status):
            os.set_blocking(reader, False)
        poll.register(self._exits, select.POLLIN)

    @property
    def own_bytes(self) -> int:
        """The most that the three processes write: the file of variables, names, pids and codes."""
        return len(json.dumps(self._request.variables)) + 64 + 32 * len(self._request.ranks)

    def start(self, pipes: ChildPipes) -> None:
        def as_parent() -> NoReturn:
            os.setsid()
            count = len(self._request.ranks)
            pids = [main_process.fork(self._request, rank, pipes) for rank in range(count)]
            self._report(ranks=list(zip(pids, range(count), strict=True)))
            os.dup2(self._exits_writer, 1)
            self._exec_waiter("tenure-parent", self._owner_ids())

        self._create(pipes, lambda: self._fork(as_parent, PARENT_PID))

    def restore(
        self,
        pipes: ChildPipes,
        state: Sequence[Any],
        exec_criu: Callable[[Mapping[str, int]], NoReturn],
    ) -> None:
        ranks, old_reaper, old_pipes, clocks = state
        self.reaper = sum(REAPER_PIDS) - old_reaper

        def as_restorer() -> NoReturn:
            if self._request.account is not None:
                _require_one_proc()
            # A link in place of one of the run's files must not give the run CRIU's own memory.
            for folder in (f"/proc/{RESTORER_PID}", f"/proc/{RESTORER_PID}/task/{RESTORER_PID}"):
                linux.call_libc("mount", b"/dev/null", f"{folder}/mem".encode(), None, _BIND, None)
            exec_criu(dict(zip(old_pipes, (*pipes[:2], self._exits_writer), strict=True)))

        def restore_below_reaper() -> None:
            for pipe in (*pipes[:2], self._exits_writer):  # CRIU opens them again, by /proc.
                self._give_to_owner(pipe)
            if self._request.account is not None:  # Only as root does CRIU set the clocks itself.
                with suppress(OSError):  # The kernel has no time namespaces.
                    _set_clocks(clocks)
            if os.waitpid(self._fork(as_restorer, RESTORER_PID), 0)[1]:
                raise OSError(0, "CRIU failed")
            with suppress(OSError):  # CRIU keeps the run's clocks, and dumps only one set of them.
                _join(f"/proc/{old_reaper}/ns/time", _NEW_TIME)
            process_tree.send_signal([old_reaper], signal.SIGKILL)
            self._report(ranks=ranks)

        self._create(pipes, restore_below_reaper)

    def has_started(self) -> bool:
        """Raises OSError if the ranks were not started, and never will be."""
        while data := linux.read_ready(self._status):
            self._status_text += data
        if b"\n" not in self._status_text:
            if data is None:
                return False
            raise OSError(0, "its first processes were killed")
        status = json.loads(self._status_text.partition(b"\n")[0])
        if "error" in status:
            raise OSError(0, status["error"])
        self.ranks = dict(status["ranks"])
        return True

    def is_ready_to_dump(self) -> bool:
        """The reaper and the parent take their names last, once they have left root."""
        found = filter(None, map(self.find, (self.reaper, PARENT_PID)))
        return all(each.name in ("tenure-reaper", "tenure-parent") for each in found)

    def state(self) -> Sequence[Any]:
        """What `restore` must know of this run. It can be stored as JSON."""
        return list(self.ranks.items()), self.reaper, self.pipe_names, self._clocks()

    def exit_codes(self) -> dict[int, int]:
        """Those of the ranks that have exited since the last call.

        The owner controls the parent, so the pipe may hold anything, or may never end.
        """
        codes: dict[int, int] = {}
        for _ in range(2):  # The first read empties the pipe, and the second may find its end.
            data = linux.read_ready(self._exits, linux.MAX_PIPE_BYTES)
            if data is None:
                break
            reported = re.findall(rb"(?m)^(\d{1,9}) (-?\d{1,3})$", data)
            new = {int(pid): linux.shell_exit_code(int(code)) for pid, code in reported}
            codes |= {pid: code for pid, code in new.items() if pid in self.ranks}
            if not data:  # The parent is gone.
                codes |= dict.fromkeys(self.ranks, KILLED_CODE)
            self.ranks = {pid: rank for pid, rank in self.ranks.items() if pid not in codes}
        if self.init is None:  # No process outlives the init.
            codes, self.ranks = dict.fromkeys(self.ranks, KILLED_CODE) | codes, {}
        if codes and not self.ranks:
            self._poll.unregister(self._exits)
        return codes

    def find(self, pid: int) -> process_tree.Process | None:
        """The process with this pid in the namespace, as the host sees it."""
        found = (each for each in self.processes() if _pids_of(each)[1:2] == [pid])
        return next(map(process_tree.inspect, found), None)

    def processes(self) -> list[int]:
        """The pids on the host of all that a dump takes, parents first."""
        return process_tree.descendants([self.init] if self.init else [])

    def fork_inside(self, child: Callable[[], NoReturn]) -> int:
        """Start a child of this process in the namespaces. Returns its pid on the host."""
        mounts = os.open(f"/proc/{self.init}/ns/mnt", os.O_RDONLY)
        try:
            with _children_in(lambda: _join(f"/proc/{self.init}/ns/pid", _NEW_PIDS)):
                if pid := os.fork():
                    return pid
                try:
                    linux.call_libc("setns", mounts, _NEW_MOUNTS)
                    child()
                finally:
                    os._exit(1)
        finally:
            os.close(mounts)

    def fork_dumper(self, exec_criu: Callable[[int], NoReturn]) -> int:
        """`exec_criu` is given the first process of the image. Returns CRIU's pid on the host."""

        def as_dumper() -> NoReturn:
            with suppress(OSError):  # Only as root could CRIU enter this namespace by itself.
                _join(f"/proc/{self.reaper}/ns/time", _NEW_TIME)
            exec_criu(self.reaper)

        return self.fork_inside(as_dumper)

    def kill(self) -> None:
        """The run goes first, because it would thaw if CRIU died before it."""
        process_tree.send_signal([*self.processes(), *filter(None, [self.init])], signal.SIGKILL)

    def close(self) -> None:
        with suppress(KeyError):
            self._poll.unregister(self._exits)
        os.close(self._exits)
        os.close(self._status)

    def _create(self, pipes: ChildPipes, start_ranks: Callable[[], object]) -> None:
        def as_reaper() -> NoReturn:
            linux.become_subreaper("tenure-starting")
            self._request.limits.enter()  # The parent, or CRIU, inherits them.
            start_ranks()
            self._exec_waiter("tenure-reaper", self._owner_ids())

        def as_init() -> NoReturn:
            os.setsid()
            linux.set_all_signals(signal.SIG_IGN)  # A job may signal all that it can see.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._set_up_mounts()
            null = os.open(os.devnull, os.O_RDWR)
            for stream in range(3):
                os.dup2(null, stream)
            self._fork(as_reaper, self.reaper)
            self._exec_waiter("tenure-init")

        writers = *pipes[:2], self._exits_writer
        self.pipe_names = [f"pipe:[{os.fstat(pipe).st_ino}]" for pipe in writers]
        try:
            with _children_in(lambda: linux.call_libc("unshare", _NEW_PIDS)):
                self.init = self._fork(as_init)
        finally:
            os.close(self._exits_writer)
            os.close(self._status_writer)

    def _set_up_mounts(self) -> None:
        linux.call_libc("unshare", _NEW_MOUNTS)
        # The host's later mounts, such as an automounter's, still reach the run.
        linux.call_libc("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)
        _mount("proc", "/proc", _NO_DEVICES)
        _mount("devpts", "/dev/pts", 0, "newinstance,ptmxmode=0666,mode=0620,gid=5")
        RUN_FILE.parent.mkdir(exist_ok=True)
        _mount("tmpfs", str(RUN_FILE.parent), _NO_DEVICES, "mode=0755")
        file = os.open(RUN_FILE, os.O_WRONLY | os.O_CREAT, 0o400)
        self._give_to_owner(file)
        linux.write_all(file, json.dumps(self._request.variables).encode())
        os.close(file)
        os.chdir("/")

    def _give_to_owner(self, file: int) -> None:
        if self._request.account is not None:
            with suppress(CannotStart):  # The rank reports this.
                account = accounts.account_of(self._request.account)
                os.fchown(file, account.pw_uid, account.pw_gid)

    def _owner_ids(self) -> list[int]:
        """The uid, the gid and the groups."""
        if (user := self._request.account) is not None:
            with suppress(CannotStart):  # The rank reports this.
                account = accounts.account_of(user)
                return [account.pw_uid, account.pw_gid, *os.getgrouplist(user, account.pw_gid)]
        return []

    def _clocks(self) -> dict[str, int]:
        """What the run's clocks read, in nanoseconds."""
        reaper = self.find(self.reaper)
        offsets = _clock_offsets(reaper.pid) if reaper else {}
        return {name: _host_clock(name) + offset for name, offset in offsets.items()}

    def _fork(self, child: Callable[[], NoReturn], pid: int | None = None) -> int:
        if pid is not None:
            Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
        if forked := os.fork():
            return forked
        try:
            child()
        except (OSError, CannotStart) as error:
            self._report(error=cause_of(error))
        finally:
            os._exit(1)

    def _report(self, **status: object) -> None:
        linux.write_all(self._status_writer, json.dumps(status).encode() + b"\n")

    def _exec_waiter(self, name: str, ids: Sequence[int] = ()) -> NoReturn:
        """Restored processes have an earlier run's tag, so they are found below these."""
        linux.close_all_but([])
        environment = os.environ | {TAG_VARIABLE: self._request.tag}
        argv = [sys.executable, "-I", "-S", "-c", _WAITER, name, *map(str, ids)]
        os.execve(sys.executable, argv, environment)


@contextmanager
def _children_in(enter: Callable[[], object]) -> Iterator[None]:
    """The children that are forked in this block go in the PID namespace that `enter` chooses."""
    enter()
    try:
        yield
    finally:
        _join("/proc/self/ns/pid", _NEW_PIDS)


def _join(path: str, kind: int) -> None:
    file = os.open(path, os.O_RDONLY)
    try:
        linux.call_libc("setns", file, kind)
    finally:
        os.close(file)


def _require_one_proc() -> None:
    """Another /proc would show CRIU's memory.

    To hide CRIU's files there is not enough: its `PID/root` links lead to the host's own /proc.
    """
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]:
        root, path = line.split(" ")[3:5]
        shows_processes = " - proc " in line and re.match(r"/(\d|$)", root)
        if shows_processes and not Path(path).is_relative_to("/proc"):  # The run's covers those.
            raise OSError(0, f"the host has a second /proc, at {path}, which must be unmounted")


def _clock_offsets(pid: int | str) -> dict[str, int]:
    with suppress(OSError):
        rows = map(str.split, Path(f"/proc/{pid}/timens_offsets").read_text().splitlines())
        return {name: int(seconds) * _NANOSECONDS + int(rest) for name, seconds, rest in rows}
    return {}


def _host_clock(name: str) -> int:
    """Offsets count from the kernel's own clocks, even if the agent is in a time namespace."""
    return time.clock_gettime_ns(_CLOCKS[name]) - _clock_offsets("self")[name]


def _set_clocks(readings: Mapping[str, int]) -> None:
    """Enter a new time namespace, whose clocks go on from these readings."""
    offsets = {name: divmod(at - _host_clock(name), _NANOSECONDS) for name, at in readings.items()}
    linux.call_libc("unshare", _NEW_TIME)
    lines = (f"{name} {seconds} {rest}\n" for name, (seconds, rest) in offsets.items())
    Path("/proc/self/timens_offsets").write_text("".join(lines))
    _join("/proc/self/ns/time_for_children", _NEW_TIME)


def _mount(kind: str, path: str, flags: int, options: str = "") -> None:
    name, flags = kind.encode(), flags | _NO_SUID | _NO_EXEC
    linux.call_libc("mount", name, path.encode(), name, flags, options.encode())


def _pids_of(pid: int) -> list[int]:
    """A process's pid in each namespace that it is in, from ours inwards."""
    line = process_tree.read_proc(pid, "status").partition(b"\nNSpid:")[2].partition(b"\n")[0]
    return list(map(int, line.split()))
