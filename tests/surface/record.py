"""Compares one kind of surface with its file in `recorded`, where each line is one promise."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "recorded"
MOST_SHOWN = 40


def check(file, lines, rewrite):
    """A change is a line gone and a line new. Nothing here ever takes a line out of the file."""
    now = list(dict.fromkeys(lines))
    recorded = file.read_text().splitlines() if file.exists() else []
    gone, new = _lacking(recorded, now), _lacking(now, recorded)
    if gone:
        beside = f"\nThey may have become:\n{_listed('+', new)}" if new else ""
        pytest.fail(
            f"These lines of {file.name} were promised, and are removed or changed:\n"
            f"{_listed('-', gone)}{beside}\n"
            "Programs rely on them, so put them back. --rewrite does not drop them. If the change "
            "only widens what is accepted, or they were never released, edit the file by hand.",
            pytrace=False,
        )
    if new and rewrite:
        file.write_text("".join(f"{line}\n" for line in now))
    elif new:
        pytest.fail(
            f"These are new, and are not in {file.name}:\n{_listed('+', new)}\n"
            "Once released they stay for ever. To record them: ./test tests/surface --rewrite",
            pytrace=False,
        )


def _lacking(lines, others):
    known = set(others)
    return [line for line in lines if line not in known]


def _listed(sign, lines):
    more = [f"  and {len(lines) - MOST_SHOWN} more"] if len(lines) > MOST_SHOWN else []
    return "\n".join([*(f"  {sign} {line}" for line in lines[:MOST_SHOWN]), *more])
