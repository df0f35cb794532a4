"""Keeps a run from opening other runs' devices. In cgroup v2, that takes a small BPF program."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tenure.services.agent.supervisor.linux import system_call

BLOCK, CHARACTER = 1, 2

# From linux/bpf.h.
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_ALLOW_MULTI = 2  # A container's runtime may add its own filter below. Both must allow.
_LOAD_WORD, _AND, _SKIP_UNLESS_EQUAL, _SET, _EXIT = 0x61, 0x57, 0x55, 0xB7, 0x95
_VERDICT, _CONTEXT, _KIND, _MAJOR, _MINOR = range(5)  # registers


class DeviceNumber(NamedTuple):
    kind: int
    major: int
    minor: int


def device_number(path: str) -> DeviceNumber | None:
    """Returns None if the path is not a device file."""
    try:
        found = Path(path).stat()
    except OSError:
        return None
    kind = {stat.S_IFBLK: BLOCK, stat.S_IFCHR: CHARACTER}.get(stat.S_IFMT(found.st_mode))
    return DeviceNumber(kind, os.major(found.st_rdev), os.minor(found.st_rdev)) if kind else None


def program_denying(devices: Iterable[DeviceNumber]) -> bytes:
    """Every other device stays allowed, since jobs use some unasked, such as network adapters."""
    program = [
        _instruction(_LOAD_WORD, _KIND, source=_CONTEXT, offset=0),
        _instruction(_AND, _KIND, value=0xFFFF),  # The upper half is the kind of access.
        _instruction(_LOAD_WORD, _MAJOR, source=_CONTEXT, offset=4),
        _instruction(_LOAD_WORD, _MINOR, source=_CONTEXT, offset=8),
    ]
    for device in devices:
        program += [
            _instruction(_SKIP_UNLESS_EQUAL, _KIND, offset=4, value=device.kind),
            _instruction(_SKIP_UNLESS_EQUAL, _MAJOR, offset=3, value=device.major),
            _instruction(_SKIP_UNLESS_EQUAL, _MINOR, offset=2, value=device.minor),
            *_return(allow=False),
        ]
    return b"".join([*program, *_return(allow=True)])


def deny(cgroup: Path, devices: Iterable[DeviceNumber]) -> None:
    """Attaches a filter that lasts as long as the cgroup."""
    program = _load(program_denying(devices))
    try:
        folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _bpf(_PROG_ATTACH, "IIII", folder, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI)
        finally:
            os.close(folder)
    finally:
        os.close(program)


def _load(program: bytes) -> int:
    code, licence = ctypes.create_string_buffer(program), ctypes.create_string_buffer(b"")
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    return _bpf(_PROG_LOAD, "IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(program) // 8, *addresses)


def _bpf(command: int, layout: str, *fields: int) -> int:
    attributes = struct.pack(layout, *fields)
    return system_call("bpf", command, attributes, len(attributes))


def _return(allow: bool) -> list[bytes]:
    return [_instruction(_SET, _VERDICT, value=allow), _instruction(_EXIT, 0)]


def _instruction(code: int, target: int, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | target, offset, value)
