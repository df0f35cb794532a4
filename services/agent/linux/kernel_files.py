"""Reads the small files of /sys and /proc. One that is missing or unreadable counts as empty."""

from pathlib import Path

SYS = Path("/sys")
PROC = Path("/proc")


def read_text(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_number(file: Path) -> int | None:
    """Returns None also for `-1` and `max`, which the kernel writes for "no value"."""
    text = read_text(file)
    return int(text) if text.isdecimal() else None


def read_table(file: Path) -> dict[str, int]:
    """Reads lines that each hold a name and a number."""
    rows = (line.split() for line in read_text(file).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdecimal()}


def read_ranges(file: Path) -> list[int]:
    """Reads a list such as `0-3,8`."""
    ranges = (each.split("-") for each in read_text(file).split(",") if each)
    return [number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)]
