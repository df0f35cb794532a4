"""Reads the small files in which Linux describes a machine. One that is missing is empty."""

from pathlib import Path

SYS = Path("/sys")
PROC = Path("/proc")


def text_of(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


def number_in(file: Path) -> int | None:
    """None too for the -1 and the `max` that stand for no value."""
    text = text_of(file)
    return int(text) if text.isdecimal() else None


def table_in(file: Path) -> dict[str, int]:
    """Of lines that each hold a name and a number."""
    rows = (line.split() for line in text_of(file).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdecimal()}


def list_in(file: Path) -> list[int]:
    """Of a list such as `0-3,8`."""
    spans = (span.split("-") for span in text_of(file).split(",") if span)
    return [number for ends in spans for number in range(int(ends[0]), int(ends[-1]) + 1)]
