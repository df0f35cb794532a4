"""Reads text files in UTF-8, UTF-16 or UTF-32, gzipped or not, within limits on their size.

A file in any other encoding is refused with its line. Guessing would misread short files, and so
change a name or a password without telling anyone.
"""

import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tenure.schemas.errors import BadInput

MAX_LINE_LENGTH = 1024 * 1024
MAX_FILE_LENGTH = 16 * 1024 * 1024  # of a file that is held in memory, such as a configuration
# A dump of jobs is 10 to 30 times the size of its gzip, while a hostile file reaches 1,000.
MAX_EXPANSION = 200
BYTE_ORDER_MARK = "\ufeff"

_GZIP_MAGIC = b"\x1f\x8b"
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # An invalid byte is decoded to a surrogate.
_REMEDY = "Save the file as plain text in UTF-8."


def read_text(path: Path) -> str:
    """The whole file, with every line ending in LF."""
    text = io.StringIO()
    for line in read_lines(path):
        text.write(line.rstrip("\r\n") + "\n")
        if text.tell() > MAX_FILE_LENGTH:
            raise BadInput(
                f"{path} is over the limit of {MAX_FILE_LENGTH:,} characters. "
                "Check that it is the right file."
            )
    return text.getvalue()


def read_lines(path: Path, *, lenient: bool = False) -> Iterator[str]:
    """Each line with its ending, which may be LF, CRLF or CR. The file may be a pipe.

    With `lenient`, an invalid byte is read as an escape such as `\\xe9`. That is for another
    scheduler's dump, where one odd job name must not stop the import of a million rows.
    """
    # json and gzip are imported only when they are needed, so that `tenure submit` starts sooner.
    import json

    errors = "backslashreplace" if lenient else "surrogateescape"
    try:
        with _CountingFile(path) as source, io.BufferedReader(source) as stored:
            file: Any = stored
            if stored.peek(2).startswith(_GZIP_MAGIC):
                import gzip

                file = gzip.GzipFile(fileobj=stored)
            # This tells the Unicode encodings apart by a byte order mark or by zero bytes.
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors, newline="")
            length = 0
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
                if (number == 1 or not lenient) and _NOT_TEXT.search(line):
                    raise BadInput(f"{path}, line {number}: this is not UTF-8 text. {_REMEDY}")
                if len(line) == MAX_LINE_LENGTH:
                    raise BadInput(
                        f"{path}, line {number}: the line has over {MAX_LINE_LENGTH:,} "
                        "characters. Check that it is the right file."
                    )
                if (length := length + len(line)) > MAX_EXPANSION * source.bytes_read:
                    raise BadInput(
                        f"{path} unpacks to over {MAX_EXPANSION} times its size. "
                        "If it is the right file, unpack it with gunzip first."
                    )
                # Where files were concatenated, a line in the middle starts with a mark.
                yield line.removeprefix(BYTE_ORDER_MARK)
    except (OSError, UnicodeError, EOFError, zlib.error) as error:
        if isinstance(error, OSError) and error.strerror:  # The errors of gzip have none.
            raise BadInput(f"cannot read {path}: {error.strerror}. Check the path.") from error
        raise BadInput(f"{path} is damaged or cut short. Copy or save it again.") from error


class _CountingFile(io.FileIO):
    """Counts the bytes that were read, since a pipe has no position to ask for."""

    bytes_read = 0

    def readinto(self, buffer: Any, /) -> int:
        self.bytes_read += (size := super().readinto(buffer) or 0)
        return size
