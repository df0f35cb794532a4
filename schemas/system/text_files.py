"""Reads a text file in whichever Unicode form an editor or a spreadsheet saved it."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

from tenure.schemas.errors import BadInput

MAX_LINE_LENGTH = 1024 * 1024
MAX_WHOLE_LENGTH = 16 * 1024 * 1024  # of a file that is read whole, such as a configuration
BYTE_ORDER_MARK = "\ufeff"  # Files that were joined have one at each seam.

_MARKS = {  # UTF-32's mark starts with UTF-16's, so it is tried first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # a byte that is no UTF-8 decodes to a surrogate
_REMEDY = "Save the file as plain text in UTF-8."


def read_lines(path: Path) -> Iterator[str]:
    """Each line with its ending, which may be LF, CRLF or CR. The file may be a pipe."""
    try:
        with path.open("rb") as file:
            text = io.TextIOWrapper(file, _encoding(file.peek(4)), "surrogateescape", newline="")
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
                if _NOT_TEXT.search(line):
                    raise BadInput(f"{path}, line {number}: this is not UTF-8 text. {_REMEDY}")
                if len(line) == MAX_LINE_LENGTH:
                    raise BadInput(f"{path}, line {number}: the line never ends. {_REMEDY}")
                yield line.removeprefix(BYTE_ORDER_MARK)
    except UnicodeError as error:
        raise BadInput(f"{path}: the text is damaged or cut short. {_REMEDY}") from error
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. Check the path.") from error


def read_text(path: Path) -> str:
    """With every line ending in LF."""
    text = io.StringIO()
    for line in read_lines(path):
        text.write(line.rstrip("\r\n") + "\n")
        if text.tell() > MAX_WHOLE_LENGTH:
            raise BadInput(
                f"{path} is over the limit of {MAX_WHOLE_LENGTH:,} characters. "
                "Check that it is the right file."
            )
    return text.getvalue()


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows in the zero byte of a first character that is ASCII.
    return {0: "utf-16-be", 1: "utf-16-le"}.get(start.find(0), "utf-8-sig")
