"""Splits a job's output into lines, and starts each with its time and host."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec.structs import replace

from tenure.schemas.http.output import OutputChunk, Stream

MAX_LINE_BYTES = 1024 * 1024  # A longer line is broken, so that it cannot fill the memory.
NO_TIME = "-"


def labelled_lines(
    chunks: Iterable[OutputChunk], *, hosts: bool, times: bool
) -> Iterator[OutputChunk]:
    """A line is held back until it is whole, so that no other host's output lands inside it.

    A carriage return counts as the end of a line, so a progress bar is still redrawn.
    """
    unfinished: dict[tuple[str, Stream], OutputChunk] = {}
    part = None

    def labelled(start: OutputChunk, lines: list[bytes]) -> OutputChunk:
        label = f"{_format_time(start.time)} " * times + f"{start.host}: " * hosts
        return replace(start, data=b"".join(label.encode() + _ended(line) for line in lines))

    def flush() -> Iterator[OutputChunk]:
        yield from (labelled(each, [each.data]) for each in unfinished.values())
        unfinished.clear()

    for chunk in chunks:
        if part != (chunk.task, chunk.run):
            yield from flush()
        part, source = (chunk.task, chunk.run), (chunk.host, chunk.stream)
        start = unfinished.pop(source, None) or replace(chunk, data=b"")
        lines = (start.data + chunk.data).splitlines(keepends=True)
        if lines and lines[-1] != _ended(lines[-1]) and len(lines[-1]) < MAX_LINE_BYTES:
            rest = lines.pop()
            unfinished[source] = replace(chunk if lines else start, data=rest)
        if lines:
            yield labelled(start, lines[:1])  # It began in an earlier chunk, and has that time.
            yield labelled(chunk, lines[1:])
    yield from flush()


def _ended(line: bytes) -> bytes:
    return line if line.endswith((b"\n", b"\r")) else line + b"\n"


def _format_time(time: float | None) -> str:
    if time is None:
        return NO_TIME
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="milliseconds")
