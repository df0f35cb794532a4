"""Makes a forked process let go of the GPU's files that it inherited, which CRIU cannot dump.

A data loader's workers are such processes. CUDA does not work in a child that was forked after it
started, so they lose nothing. ptrace has each make the system calls itself, as a debugger would.
"""

import ctypes as c
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from mmap import MAP_ANONYMOUS, MAP_PRIVATE
from pathlib import Path

DEVICES = "/dev/nvidia"

# These are from Linux's headers for x86-64.
_CONTINUE, _STEP, _GET_REGISTERS, _SET_REGISTERS, _DETACH = 7, 9, 12, 13, 17
_SEIZE, _INTERRUPT, _GET_MASK, _SET_MASK = 0x4206, 0x4207, 0x420A, 0x420B
_REGISTERS, _RAX, _ORIGINAL_RAX, _RIP = 27, 10, 15, 16
_ARGUMENT_REGISTERS = 14, 13, 12, 7, 9, 8
_CLOSE, _MMAP, _EVENTFD, _DUP3 = 3, 9, 290, 292
_MAP_FIXED, _FORKED_WITH_NO_EXEC, _WAIT_FOR_ALL, _EVENT_STOP = 0x10, 0x40, 0x40000000, 128
_SYSCALL_INSTRUCTION = b"\x0f\x05"

_libc = c.CDLL(None, use_errno=True)


def descriptors(pid: int) -> list[int]:
    """Those that lead to a GPU's files."""
    found = []
    with suppress(OSError):  # The process has ended.
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if str(link.readlink()).startswith(DEVICES):
                    found.append(int(link.name))
    return found


def can_release(pid: int) -> bool:
    """A process that has run a new program opened its files itself, and may need them."""
    flags = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITH_NO_EXEC) and os.uname().machine == "x86_64"


def release(pid: int) -> None:
    """Each descriptor and address stays taken, so that nothing else is mistaken for it."""
    with _calling_in(pid) as call:
        blank = call(_EVENTFD, 0, os.O_CLOEXEC)
        for descriptor in descriptors(pid):
            call(_DUP3, blank, descriptor, os.O_CLOEXEC)
        call(_CLOSE, blank)
        for start, size in _mappings(pid, DEVICES):
            call(_MMAP, start, size, 0, MAP_PRIVATE | MAP_ANONYMOUS | _MAP_FIXED, -1, 0)


def _mappings(pid: int, name: str) -> Iterator[tuple[int, int]]:
    for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
        if line.split(maxsplit=5)[-1].startswith(name.encode()):
            start, end = (int(each, 16) for each in line.split()[0].split(b"-"))
            yield start, end - start


@contextmanager
def _calling_in(pid: int) -> Iterator[Callable[..., int]]:
    """Stops the process's first thread, and gives a function that has it make a system call."""
    saved, mask = (c.c_int64 * _REGISTERS)(), c.c_uint64()
    instruction = _find_instruction(pid)

    def call(number: int, *arguments: int) -> int:
        registers = type(saved)(*saved)
        registers[_RAX], registers[_ORIGINAL_RAX], registers[_RIP] = number, -1, instruction
        for index, value in zip(_ARGUMENT_REGISTERS, arguments, strict=False):
            registers[index] = value
        _ptrace(_SET_REGISTERS, pid, 0, c.addressof(registers))
        _ptrace(_STEP, pid)
        os.waitpid(pid, _WAIT_FOR_ALL)
        _ptrace(_GET_REGISTERS, pid, 0, c.addressof(registers))
        if registers[_RIP] != instruction + len(_SYSCALL_INSTRUCTION):
            raise OSError(0, "it was stopped meanwhile")
        if (result := int(registers[_RAX])) < 0:
            raise OSError(-result, os.strerror(-result))
        return result

    _ptrace(_SEIZE, pid)
    _ptrace(_INTERRUPT, pid)
    while (status := os.waitpid(pid, _WAIT_FOR_ALL)[1]) >> 16 != _EVENT_STOP:
        _ptrace(_CONTINUE, pid, 0, os.WSTOPSIG(status))  # A signal came first, and is passed on.
    _ptrace(_GET_REGISTERS, pid, 0, c.addressof(saved))
    _ptrace(_GET_MASK, pid, c.sizeof(mask), c.addressof(mask))
    all_but_trap = c.c_uint64(~(1 << signal.SIGTRAP - 1))
    _ptrace(_SET_MASK, pid, c.sizeof(mask), c.addressof(all_but_trap))
    try:
        yield call
    finally:  # With its registers back, the kernel restarts any call that it was waiting in.
        _ptrace(_SET_REGISTERS, pid, 0, c.addressof(saved))
        _ptrace(_SET_MASK, pid, c.sizeof(mask), c.addressof(mask))
        _ptrace(_DETACH, pid)


def _find_instruction(pid: int) -> int:
    """Every process has one in the vDSO, so none of its code needs changing."""
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for start, size in _mappings(pid, "[vdso]"):
            if (offset := os.pread(memory.fileno(), size, start).find(_SYSCALL_INSTRUCTION)) >= 0:
                return start + offset
    raise OSError(0, "it has no vDSO")


def _ptrace(request: int, pid: int, address: int = 0, data: int = 0) -> None:
    if _libc.ptrace(request, pid, c.c_void_p(address), c.c_void_p(data)):
        raise OSError(c.get_errno(), os.strerror(c.get_errno()))
