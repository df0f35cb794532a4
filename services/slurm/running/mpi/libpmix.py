"""The part of libpmix's C interface that a server needs. It is the same from version 3 on."""

import ctypes
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, c_char, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from tenure.schemas.errors import Unavailable
from tenure.services.agent.supervisor import process_tree

SUCCESS, NOT_FOUND, OPERATION_SUCCEEDED = 0, -46, -157
ALL_RANKS = 2**32 - 2
SYSTEM_LIBRARY = "libpmix.so.2"


class Rank(c_uint32):
    pass


class Proc(ctypes.Structure):
    _fields_ = (("namespace", c_char * 256), ("rank", c_uint32))


class _Value(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint16), ("data", c_size_t * 3))  # a union


class Info(ctypes.Structure):
    _fields_ = (("key", c_char * 512), ("flags", c_uint32), ("value", _Value))


class _DataArray(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint16), ("size", c_size_t), ("array", POINTER(Info)))


_INFO_TYPE = 24
_TYPES = {
    ctypes.c_bool: 1,
    c_char_p: 3,
    ctypes.c_uint16: 13,
    c_uint32: 14,
    POINTER(_DataArray): 39,
    Rank: 40,
}

# What we call once a request is done. The last two arguments of `OnData` free its data.
Release = CFUNCTYPE(None, c_void_p)
OnData = CFUNCTYPE(None, c_int, c_char_p, c_size_t, c_void_p, Release, c_void_p)
OnFetched = CFUNCTYPE(None, c_int, c_void_p, c_size_t, c_void_p)

_Procs, _Untyped = POINTER(Proc), c_void_p
OnClient = CFUNCTYPE(c_int, _Procs, _Untyped, _Untyped, _Untyped)
OnAbort = CFUNCTYPE(c_int, _Procs, _Untyped, c_int, c_char_p, _Procs, c_size_t, _Untyped, _Untyped)
OnFence = CFUNCTYPE(
    c_int, _Procs, c_size_t, _Untyped, c_size_t, c_void_p, c_size_t, OnData, c_void_p
)
OnFetch = CFUNCTYPE(c_int, _Procs, _Untyped, c_size_t, OnData, c_void_p)


class Module(ctypes.Structure):
    """The server's callbacks. libpmix refuses the requests of those that are null."""

    _fields_ = (
        ("client_connected", OnClient),
        ("client_finalized", OnClient),
        ("abort", OnAbort),
        ("fence_nb", OnFence),
        ("direct_modex", OnFetch),
        ("others", c_void_p * 64),
    )


class InfoList:
    """An array of keys and values, which keeps alive all that it points to."""

    def __init__(self, *groups: Mapping[str, object]) -> None:
        """A value is of a C type, or else a `str`, an `int` for uint32_t, or another list."""
        self._pairs = [(key, _in_c(value)) for group in groups for key, value in group.items()]
        self._groups = groups
        self.array, self.size = (Info * len(self._pairs))(), c_size_t(len(self._pairs))
        for info, (key, value) in zip(self.array, self._pairs, strict=True):
            info.key, info.value.type = key.encode(), _TYPES[type(value)]
            ctypes.memmove(info.value.data, ctypes.addressof(value), ctypes.sizeof(value))


def _in_c(value: object) -> Any:
    if isinstance(value, InfoList):
        return ctypes.pointer(_DataArray(_INFO_TYPE, value.size, value.array))
    if isinstance(value, str):
        return c_char_p(os.fsencode(value))
    return c_uint32(value) if isinstance(value, int) else value


def load() -> ctypes.CDLL:
    """The copy that a task has loaded, which is sure to suit it, or else the host's own."""
    for path in (*loaded_by_tasks(), SYSTEM_LIBRARY):
        with suppress(OSError):
            return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)  # Its plugins look for its symbols.
    raise Unavailable(
        f"a task speaks PMIx, and {os.environ['TENURE_HOST']} has no {SYSTEM_LIBRARY}. "
        "Install it there (libpmix2 on Debian, pmix on Red Hat), or name its folder in "
        "LD_LIBRARY_PATH"
    )


def loaded_by_tasks() -> Iterator[str]:
    for pid in process_tree.descendants([os.getpid()]):
        maps = os.fsdecode(process_tree.read_proc(pid, "maps"))
        if found := re.search(r" (/.*/libpmix[-.][^/\n]*)$", maps, re.MULTILINE):
            with suppress(OSError):  # In a container the path means another file.
                if Path(found[1]).samefile(f"/proc/{pid}/root{found[1]}"):
                    yield found[1]
