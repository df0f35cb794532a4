"""Writes a schedule as runs.csv and promises.csv."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tenure.schemas.jobs import Outcome
from tenure.schemas.units import SECOND, Millis
from tenure.services.simulator.schedule import Schedule

_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def write_schedule(schedule: Schedule, folder: Path) -> None:
    _write(folder / "runs.csv", _run_lines(schedule))
    _write(folder / "promises.csv", _promise_lines(schedule))


def _write(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(lines)


def _run_lines(schedule: Schedule) -> Iterator[str]:
    yield "job,run,host,gpus,start,notice,end,outcome\n"
    for job in schedule.jobs:
        name = _cell(job.row.name)
        for number, run in enumerate(job.runs, 1):
            is_lost = run.outcome is Outcome.LOST
            notice = "" if run.notice is None or is_lost else _seconds(run.notice)
            rest = f"{_seconds(run.start)},{notice},{_seconds(run.end)},{run.outcome}\n"
            for member in run.members:
                yield f"{name},{number},{member.host},{' '.join(map(str, member.gpus))},{rest}"


def _promise_lines(schedule: Schedule) -> Iterator[str]:
    yield "job,made,start_by\n"
    for job in schedule.jobs:
        for promise in job.promises:
            if promise.binds:
                times = f"{_seconds(promise.made)},{_seconds(promise.start_by)}"
                yield f"{_cell(job.row.name)},{times}\n"


def _cell(text: str) -> str:
    # The csv module of Python 3.11 would leave a lone carriage return unquoted.
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _seconds(time: Millis) -> str:
    return f"{time / SECOND:.3f}".rstrip("0") if time % SECOND else str(time // SECOND)
