"""A line: what a client and a process inside a run say to each other. API and agent only relay it.

Data is numbered and kept until the other end has used it. That bounds what is under way, so a
signal never waits behind unread input, and it lets a new connection carry on from a broken one.
Supervisors load this, so it needs only the standard library.
"""

import json
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from queue import SimpleQueue
from typing import Any, NamedTuple

CHUNK_BYTES = 64 * 1024
WINDOW_BYTES = 8 * CHUNK_BYTES
MAX_FRAME_BYTES = 2 * 1024 * 1024  # An opening holds a command and its variables.
RESUME_SECONDS = 3600  # how long both ends wait for a new connection

_HEAD = struct.Struct("!BQI")


class FrameKind(IntEnum):
    OPEN = 1  # JSON, with the `wish` that the host is to grant
    OPENED = 2  # JSON
    REFUSED = 3  # the cause and the remedy
    INPUT = 4  # empty at its end
    OUTPUT = 5
    ERRORS = 6
    EXIT = 7  # the code, in digits
    SIGNAL = 8  # its number, in digits
    RESIZE = 9  # JSON: rows and columns
    USED = 10  # all data up to the frame's number
    HANG_UP = 11


class Frame(NamedTuple):
    """Only data has a `number`, from 1."""

    kind: FrameKind
    data: bytes = b""
    number: int = 0

    @classmethod
    def of(cls, kind: FrameKind, value: Any) -> "Frame":
        return cls(kind, json.dumps(value).encode())

    @property
    def value(self) -> Any:
        return json.loads(self.data)

    @property
    def size(self) -> int:
        return _HEAD.size + len(self.data)

    def encode(self) -> bytes:
        return _HEAD.pack(self.kind, self.number, len(self.data)) + self.data


def read_frames(read: Callable[[int], bytes]) -> Iterator[Frame]:
    """Until the connection ends or breaks. No byte is read ahead, so it can be handed on."""

    def exactly(count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            if not (more := read(count - len(data))):
                raise EOFError
            data += more
        return bytes(data)

    with suppress(EOFError, OSError, ValueError):
        while True:
            kind, number, length = _HEAD.unpack(exactly(_HEAD.size))
            if length > MAX_FRAME_BYTES:
                return
            yield Frame(FrameKind(kind), exactly(length), number)


class ExecStream:
    """One end. Any thread may send, one reads the connection, and one receives."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._write: Callable[[bytes], object] = lambda _: None
        self._writing = threading.RLock()
        self._room = threading.Condition()
        self._unused: deque[Frame] = deque()
        self._inbox: SimpleQueue[Frame | None] = SimpleQueue()
        self._sent = self._arrived = self._used = 0
        self._unused_bytes = self._untold_bytes = 0

    def connect(self, write: Callable[[bytes], object]) -> None:
        """Use this connection from now on, and repeat what the last may have lost."""
        with self._writing:
            self._write = write
            with self._room:
                unused = list(self._unused)
            for frame in (Frame(FrameKind.USED, number=self._used), *unused):
                self.tell(frame)

    def tell(self, frame: Frame) -> None:
        """Send at once. What has no number is lost if the connection is down."""
        with self._writing, suppress(OSError):
            self._write(frame.encode())

    def send(self, kind: FrameKind, data: bytes) -> None:
        """Send data, once the other end has room for it. A closed line drops it."""
        for start in range(0, len(data) or 1, CHUNK_BYTES):
            with self._room:
                self._room.wait_for(self._has_room)
            if self.closed.is_set():
                return
            with self._writing:
                self._sent += 1
                frame = Frame(kind, data[start : start + CHUNK_BYTES], self._sent)
                with self._room:
                    self._unused.append(frame)
                    self._unused_bytes += frame.size
                self.tell(frame)

    def sort(self, arriving: Iterator[Frame]) -> Iterator[Frame]:
        """Keep the data for `receive`, and give the other frames."""
        for frame in arriving:
            if frame.kind is FrameKind.USED:
                self._forget(frame.number)
            elif not frame.number:
                yield frame
            elif frame.number == self._arrived + 1:
                self._arrived += 1
                self._inbox.put(frame)

    def receive(self) -> Iterator[Frame]:
        """Data in order and once each, until the line is closed."""
        while frame := self._inbox.get():
            self._used, self._untold_bytes = frame.number, self._untold_bytes + frame.size
            if self._untold_bytes >= WINDOW_BYTES // 4:
                self._untold_bytes = 0
                self.tell(Frame(FrameKind.USED, number=self._used))
            yield frame
        self._inbox.put(None)

    def close(self) -> None:
        self.closed.set()
        self._inbox.put(None)
        with self._room:
            self._room.notify_all()

    def _has_room(self) -> bool:
        return self._unused_bytes < WINDOW_BYTES or self.closed.is_set()

    def _forget(self, used: int) -> None:
        with self._room:
            while self._unused and self._unused[0].number <= used:
                self._unused_bytes -= self._unused.popleft().size
            self._room.notify_all()
