"""Reads the lines of another scheduler's dump, gzipped or not, and tallies rows that are damaged.

A dump is long and holds what users typed, so one stray byte or broken row does not stop it.
"""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

from tenure.schemas.errors import BadInput
from tenure.schemas.system.text_files import BYTE_ORDER_MARK, MAX_LINE_LENGTH

GZIP_MARK = b"\x1f\x8b"
# A dump's text is some 10 to 30 times the size of its gzip. Deflate reaches 1,000.
MAX_EXPANSION = 200


class _CountingFile(io.FileIO):
    """Counts the bytes that were read, which a pipe cannot tell."""

    count = 0

    def readinto(self, buffer: Any, /) -> int:
        self.count += (size := super().readinto(buffer) or 0)
        return size


def dump_lines(path: Path) -> Iterator[str]:
    """Each line, ending in LF. The file may be a pipe."""
    try:
        with ExitStack() as stack:
            source = stack.enter_context(_CountingFile(path))
            file: io.BufferedReader | gzip.GzipFile = io.BufferedReader(source)
            if file.peek(2).startswith(GZIP_MARK):
                file = stack.enter_context(gzip.GzipFile(fileobj=file))
            text = io.TextIOWrapper(file, _encoding(path, file.peek(512)), "backslashreplace")
            yield from _lines_within_limits(path, text, source)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInput(
            f"{path} is a gzip file that is cut short or damaged. Copy it again."
        ) from error
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. Check the path.") from error


def _lines_within_limits(path: Path, text: TextIO, source: _CountingFile) -> Iterator[str]:
    length = 0
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
        if len(line) == MAX_LINE_LENGTH:
            raise BadInput(
                f"{path}, line {number}: the line never ends: it has over "
                f"{MAX_LINE_LENGTH:,} characters. Check that it is the right file."
            )
        if (length := length + len(line)) > MAX_EXPANSION * source.count:
            raise BadInput(
                f"{path} unpacks to over {MAX_EXPANSION} times its size, which no dump of jobs "
                "does. If it is the right file, unpack it with gunzip first."
            )
        yield line.removeprefix(BYTE_ORDER_MARK)


def _encoding(path: Path, start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in start[:512]:
        raise BadInput(f"{path} is not text. Give it as plain text in UTF-8, or gzipped.")
    return "utf-8-sig"
