"""Reads the small files in which Linux describes a machine. One that is missing is empty."""

from pathlib import Path

SYS = Path("/sys")
PROC = Path("/proc")


def read_text(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_number(file: Path) -> int | None:
    """None too for the -1 and the `max` that stand for no value."""
    text = read_text(file)
    return int(text) if text.isdecimal() else None


def read_table(file: Path) -> dict[str, int]:
    """Of lines that each hold a name and a number."""
    rows = (line.split() for line in read_text(file).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdecimal()}


def read_ranges(file: Path) -> list[int]:
    """Of a list such as `0-3,8`."""
    spans = (span.split("-") for span in read_text(file).split(",") if span)
    return [number for ends in spans for number in range(int(ends[0]), int(ends[-1]) + 1)]
