"""The calls of Linux that neither Python nor the C library has a function for."""

import ctypes
import errno
import os

_NUMBERS = {
    "x86_64": {"bpf": 321, "set_mempolicy": 238},
    "aarch64": {"bpf": 280, "set_mempolicy": 237},
    "ppc64le": {"bpf": 361, "set_mempolicy": 261},
}.get(os.uname().machine, {})

_syscall = ctypes.CDLL(None, use_errno=True).syscall


def system_call(name: str, *arguments: int | bytes) -> int:
    if name not in _NUMBERS:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = _syscall(ctypes.c_long(_NUMBERS[name]), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
