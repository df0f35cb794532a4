"""How Slurm writes durations, times, sizes, counts, signals, job ids and lists of hosts."""

import os
import re
import signal
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import groupby

from tenure.schemas.errors import BadInput
from tenure.schemas.host_lists import MAX_HOSTS
from tenure.schemas.units import MiB, parse_size

# In Tenure an array and its first task have the same id. A script must be able to name either, as
# $SLURM_ARRAY_JOB_ID or $SLURM_JOB_ID, so here the first task of array 812 is 1000000812.
FIRST_TASK_OFFSET = 1_000_000_000

# srun forwards these signals to its tasks.
FORWARDED_SIGNALS = tuple(
    signal.Signals[f"SIG{name}"]
    for name in ("INT", "QUIT", "TERM", "USR1", "USR2", "URG", "XCPU", "CONT", "WINCH")
)

_DAYS_FROM_TODAY = {"today": 0, "yesterday": -1, "tomorrow": 1}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_SECONDS_IN = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_DATES = ("%Y-%m-%d", "%m/%d/%y", "%m/%d", "%m%d%y", "%m%d", "%m.%d.%y", "%m.%d")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%I%p")


def parse_time_limit(text: str) -> int | None:
    """Seconds, or None for no limit. A bare number is minutes, and after `days-` it is hours."""
    if text.upper() in ("INFINITE", "UNLIMITED", "-1"):
        return None
    if not (found := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text, re.ASCII)):
        raise BadInput(f"{text!r} is not a time limit. Write minutes, MM:SS, HH:MM:SS or D-HH:MM.")
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return int(found[1] or 0) * 86400 + seconds or None


def format_elapsed(seconds: float, *, short: bool = False) -> str:
    """`1-02:03:04`, `02:03:04`, and if `short`, as in squeue, `2:03:04` or `3:04`."""
    days, rest = divmod(max(0, int(seconds)), 86400)
    hours, minutes, left = rest // 3600, rest // 60 % 60, rest % 60
    if days or not short:
        return f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:{left:02}"
    return f"{hours}:{minutes:02}:{left:02}" if hours else f"{minutes}:{left:02}"


def format_time(unix_time: float | None, unknown: str = "Unknown") -> str:
    if unix_time is None:
        return unknown
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(unix_time))


def parse_time(text: str, now: float, is_ahead: bool = False) -> float:
    """With `is_ahead`, a time of day or a date that has passed means the next such one."""
    if found := re.fullmatch(r"now(?:([-+][0-9]{1,9}) ?([a-z]*?)s?)?", text.lower()):
        with suppress(KeyError):
            return now + int(found[1] or 0) * _SECONDS_IN[found[2] or "second"]
    today, plain = time.localtime(now), re.sub(r" ?([ap]m)$", r"\1", text.lower())
    for word, hour in _HOURS.items():
        plain = plain.replace(word, f"{hour}:00")
    for word, days in _DAYS_FROM_TODAY.items():
        plain = plain.replace(word, str(date(*today[:3]) + timedelta(days)))
    both = (f"{day}{between}{clock}" for day in _DATES for between in "T- " for clock in _CLOCKS)
    for form in (*_DATES, *_CLOCKS, *both):
        with suppress(ValueError, OverflowError):
            has_year, has_day = "%y" in form.lower(), "%d" in form
            dated = (plain, form) if has_year else (f"{today.tm_year}/{plain}", f"%Y/{form}")
            read = time.strptime(*dated)
            year, month, day = read[:3] if has_day else today[:3]
            if is_ahead and not has_year:
                year += (month, day) < today[1:3]
                day += not has_day and read[3:6] < today[3:6]
            return time.mktime((year, month, day, *read[3:6], 0, 0, -1))
    example = "now+2hours" if is_ahead else "now-2days"
    raise BadInput(f"{text!r} is not a time. Write 2026-03-31, 2026-03-31T14:00 or {example}.")


def parse_memory(text: str) -> MiB:
    """A bare number is MiB."""
    return parse_size(f"{text}M" if text.isdigit() else text)


def format_memory(mib: MiB) -> str:
    for unit, each in (("T", 1 << 20), ("G", 1 << 10)):
        if mib and mib % each == 0:
            return f"{mib // each}{unit}"
    return f"{mib}M" if mib else "0"


def format_tres(amounts: Mapping[str, int]) -> str:
    """Writes trackable resources, such as `cpu=8,mem=64G`. Those that are 0 are left out."""
    shown = {name: format_memory(n) if name == "mem" else n for name, n in amounts.items() if n}
    return ",".join(f"{name}={amount}" for name, amount in shown.items())


def parse_count(flag: str, text: str, least: int = 1) -> int:
    """A `k` after it is 1,024."""
    found = re.fullmatch(r"\+?([0-9]{1,7})([kK]?)", text.strip())
    if not found or int(found[1]) < least:
        raise BadInput(f"--{flag} is {text!r}. Use a whole number from {least} up.")
    return int(found[1]) * (1024 if found[2] else 1)


def parse_node_counts(text: str) -> Sequence[int]:
    """The numbers of nodes that `2`, `2-8`, `2-8:2` or `2,4,8` allows, from the fewest."""
    choices = []
    for each in text.split(","):
        span, _, step = each.partition(":")
        first, _, last = span.partition("-")
        least = parse_count("nodes", first)
        most = min(parse_count("nodes", last or first, least), max(least, MAX_HOSTS))
        choices.append(range(least, most + 1, parse_count("nodes", step or "1")))
    return choices[0] if len(choices) == 1 else sorted({n for each in choices for n in each})


def format_counts(numbers: Iterable[int]) -> str:
    """Writes 4, 4, 3 as `4(x2),3`."""
    runs = ((number, len(list(group))) for number, group in groupby(numbers))
    return ",".join(f"{number}(x{times})" if times > 1 else str(number) for number, times in runs)


def parse_signal(text: str, also: signal.Signals = signal.SIGKILL) -> signal.Signals:
    for each in (*FORWARDED_SIGNALS, signal.SIGKILL, also):
        if text.upper().removeprefix("SIG") in (each.name.removeprefix("SIG"), str(each.value)):
            return each
    names = ", ".join(each.name.removeprefix("SIG") for each in FORWARDED_SIGNALS)
    raise BadInput(f"the signal {text!r} cannot be sent to a job. Use {names} or KILL.")


def slurm_id(job: int, array: int | None) -> int:
    return job + FIRST_TASK_OFFSET if job == array else job


def tenure_id(slurm_id: int) -> int:
    return slurm_id - FIRST_TASK_OFFSET if slurm_id > FIRST_TASK_OFFSET else slurm_id


def own_slurm_id() -> int | None:
    """The id of the job that this process is in, if any."""
    if job := os.environ.get("TENURE_JOB_ID"):
        return slurm_id(int(job), int(os.environ.get("TENURE_ARRAY_ID") or 0))
    return None


def compress_hosts(hosts: Iterable[str]) -> str:
    """The hosts keep their order, because that is the order of ranks."""
    items, names = [], map(_split_host, hosts)
    for (stem, numbered), group in groupby(names, lambda name: (name[0], bool(name[1]))):
        numbers = [digits for _, digits in group]
        if numbered and len(numbers) > 1:
            items.append(f"{stem}[{','.join(_ranges(numbers))}]")
        else:
            items += (stem + digits for digits in numbers)
    return ",".join(items)


def sorted_hosts(hosts: Iterable[str]) -> list[str]:
    return sorted(hosts, key=lambda host: (_split_host(host)[0], int(_split_host(host)[1] or -1)))


def _split_host(host: str) -> tuple[str, str]:
    stem = host.rstrip("0123456789")
    return stem, host[len(stem) :]


def _ranges(numbers: list[str]) -> Iterator[str]:
    first = last = numbers[0]
    for number in [*numbers[1:], ""]:
        if number != str(int(last) + 1).zfill(len(first)):
            yield first if first == last else f"{first}-{last}"
            first = number
        last = number
