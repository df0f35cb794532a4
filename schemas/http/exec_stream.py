"""The exec protocol: the frames between a client and a run. The API and the agent only relay them.

    client ── OPEN {"wish": "execute", "argv": [...]} ──> helper
           <─ OPENED {"session": ...}, or REFUSED ───────
           ── INPUT, SIGNAL, RESIZE ────────────────────>
           <─ OUTPUT, ERRORS, and at last EXIT ──────────
           ── HANG_UP ──────────────────────────────────>

Data frames are numbered, and the sender keeps them until they are acknowledged. That bounds the
data in flight, so a signal never waits behind unread input. It also lets a new connection resume
where a broken one stopped. Supervisors load this module, so it imports only the standard library.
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

CHUNK_BYTES = 64 * 1024  # the most in one data frame
WINDOW_BYTES = 8 * CHUNK_BYTES  # the most that may be unacknowledged
MAX_FRAME_BYTES = 2 * 1024 * 1024  # An OPEN frame holds a command and its variables.
RESUME_SECONDS = 3600  # how long both ends wait for a new connection

_HEADER = struct.Struct("!BQI")  # the kind, the number, and the length of the data


class FrameKind(IntEnum):
    OPEN = 1  # JSON, whose "wish" is one of execute, ssh, resume, attach, connect and signal
    OPENED = 2  # JSON
    REFUSED = 3  # text: the cause and the remedy
    INPUT = 4  # data; an empty frame ends the input
    OUTPUT = 5  # data
    ERRORS = 6  # data
    EXIT = 7  # data: the exit code, in digits
    SIGNAL = 8  # its number, in digits
    RESIZE = 9  # JSON: rows and columns
    ACK = 10  # All data up to this frame's number has been consumed.
    HANG_UP = 11


class Frame(NamedTuple):
    kind: FrameKind
    data: bytes = b""
    number: int = 0  # Data frames count from 1.

    @classmethod
    def of(cls, kind: FrameKind, value: Any) -> "Frame":
        return cls(kind, json.dumps(value).encode())

    @property
    def value(self) -> Any:
        return json.loads(self.data)

    @property
    def size(self) -> int:
        return _HEADER.size + len(self.data)

    def encode(self) -> bytes:
        return _HEADER.pack(self.kind, self.number, len(self.data)) + self.data


def read_frames(read: Callable[[int], bytes]) -> Iterator[Frame]:
    """Until the connection ends or breaks. It never reads ahead, so a socket can be handed over."""

    def exactly(count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            if not (more := read(count - len(data))):
                raise EOFError
            data += more
        return bytes(data)

    with suppress(EOFError, OSError, ValueError):
        while True:
            kind, number, length = _HEADER.unpack(exactly(_HEADER.size))
            if length > MAX_FRAME_BYTES:
                return
            yield Frame(FrameKind(kind), exactly(length), number)


class ExecStream:
    """One end of a session. Any thread may send, one runs `demultiplex`, and one runs `receive`."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._write: Callable[[bytes], object] = lambda _: None
        self._writing = threading.RLock()
        self._window = threading.Condition()
        self._in_flight: deque[Frame] = deque()
        self._inbox: SimpleQueue[Frame | None] = SimpleQueue()
        self._last_sent = self._last_arrived = self._last_consumed = 0
        self._in_flight_bytes = self._bytes_since_ack = 0

    def connect(self, write: Callable[[bytes], object]) -> None:
        """Use this connection from now on, and resend what the previous one may have lost."""
        with self._writing:
            self._write = write
            with self._window:
                in_flight = list(self._in_flight)
            for frame in (Frame(FrameKind.ACK, number=self._last_consumed), *in_flight):
                self.send_now(frame)

    def send_now(self, frame: Frame) -> None:
        """Send a frame without waiting for the window. It is lost if the connection is down."""
        with self._writing, suppress(OSError):
            self._write(frame.encode())

    def send(self, kind: FrameKind, data: bytes) -> None:
        """Send data reliably, and block while the window is full. A closed stream drops it."""
        for start in range(0, len(data) or 1, CHUNK_BYTES):
            with self._window:
                self._window.wait_for(self._can_send)
            if self.closed.is_set():
                return
            with self._writing:
                self._last_sent += 1
                frame = Frame(kind, data[start : start + CHUNK_BYTES], self._last_sent)
                with self._window:
                    self._in_flight.append(frame)
                    self._in_flight_bytes += frame.size
                self.send_now(frame)

    def demultiplex(self, arriving: Iterator[Frame]) -> Iterator[Frame]:
        """Handle acknowledgements, queue data for `receive`, and yield the other frames."""
        for frame in arriving:
            if frame.kind is FrameKind.ACK:
                self._drop_acknowledged(frame.number)
            elif not frame.number:
                yield frame
            elif frame.number == self._last_arrived + 1:
                self._last_arrived += 1
                self._inbox.put(frame)

    def receive(self) -> Iterator[Frame]:
        """The data frames, in order and once each, until the stream is closed."""
        while frame := self._inbox.get():
            self._last_consumed = frame.number
            self._bytes_since_ack += frame.size
            if self._bytes_since_ack >= WINDOW_BYTES // 4:
                self._bytes_since_ack = 0
                self.send_now(Frame(FrameKind.ACK, number=frame.number))
            yield frame
        self._inbox.put(None)

    def close(self) -> None:
        self.closed.set()
        self._inbox.put(None)
        with self._window:
            self._window.notify_all()

    def _can_send(self) -> bool:
        return self._in_flight_bytes < WINDOW_BYTES or self.closed.is_set()

    def _drop_acknowledged(self, number: int) -> None:
        with self._window:
            while self._in_flight and self._in_flight[0].number <= number:
                self._in_flight_bytes -= self._in_flight.popleft().size
            self._window.notify_all()
