"""Keeps capabilities out of the image of a job that is not root's.

CRIU learns a thread's capabilities from code that it runs in the job's own memory, so the owner can
choose what the image says. A restore would then grant any of them that CRIU itself holds.

Each thread has a file `core-TID.img`: two magic numbers, a length, and one protobuf message.
"""

import struct
from io import BytesIO
from pathlib import Path

_MAGIC = struct.pack("=II", 0x54564319, 0x55053847)
_VARINT, _BYTES = 0, 2
# These are the numbers of fields in CRIU's core.proto and creds.proto.
_TASK, _TASK_STATE, _THREAD, _CREDENTIALS = 3, 1, 5, 10
_INHERITABLE, _PERMITTED, _EFFECTIVE, _BOUNDING, _AMBIENT = 9, 10, 11, 12, 19
_ZOMBIE = 2

_Fields = list[tuple[int, int | bytes]]


def confine(image: Path) -> None:
    """Raise OSError if any thread has a capability. Otherwise fill each thread's bounding set.

    CRIU needs CAP_SETPCAP for any gap in that set, even one that its own set has too. With no gap
    it leaves the set alone, so a restored process has the agent's, as a new one does.
    """
    for file in image.glob("core-*.img"):
        data = file.read_bytes()
        try:
            if data != _with_header(data[12:]):
                raise ValueError("wrong header")
            file.write_bytes(_with_header(_confined(data[12:])))
        except ValueError as error:
            raise OSError(0, f"{file.name} in its image cannot be understood") from error


def _confined(message: bytes) -> bytes:
    core = _decode(message)
    if _THREAD not in dict(core) and dict(_only(core, _TASK)).get(_TASK_STATE) == _ZOMBIE:
        return _encode(core)  # It has no credentials, and runs no code of the job's.
    thread = _only(core, _THREAD)
    credentials = _only(thread, _CREDENTIALS)
    held = _INHERITABLE, _PERMITTED, _EFFECTIVE, _AMBIENT
    if any(value != 0 for number, value in credentials if number in held):
        raise OSError(0, "its image gives a process capabilities")
    credentials = _replace(credentials, _BOUNDING, 2**32 - 1)
    thread = _replace(thread, _CREDENTIALS, _encode(credentials))
    return _encode(_replace(core, _THREAD, _encode(thread)))


def _with_header(message: bytes) -> bytes:
    return _MAGIC + struct.pack("=I", len(message)) + message


def _only(fields: _Fields, wanted: int) -> _Fields:
    """CRIU would merge two copies of a message, so there must be exactly one."""
    (message,) = (value for number, value in fields if number == wanted)
    if isinstance(message, int):
        raise ValueError("not a message")
    return _decode(message)


def _replace(fields: _Fields, wanted: int, new: int | bytes) -> _Fields:
    return [(number, new if number == wanted else value) for number, value in fields]


def _decode(message: bytes) -> _Fields:
    fields: _Fields = []
    stream = BytesIO(message)
    while stream.tell() < len(message):
        number, kind = divmod(_read_varint(stream), 8)
        if kind not in (_VARINT, _BYTES) or number >= 2**29:
            raise ValueError("unknown kind of field")
        value = _read_varint(stream)
        if kind == _BYTES and value > len(message) - stream.tell():
            raise ValueError("field cut short")
        fields.append((number, stream.read(value) if kind == _BYTES else value))
    return fields


def _encode(fields: _Fields) -> bytes:
    return b"".join(
        _varint(8 * number + _VARINT) + _varint(value)
        if isinstance(value, int)
        else _varint(8 * number + _BYTES) + _varint(len(value)) + value
        for number, value in fields
    )


def _read_varint(stream: BytesIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        (byte,) = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("number too long")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
