"""The settings for hosts' health checks and repairs, and for sampling what runs use."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import DAY, LONGEST_DURATION, MINUTE, SECOND, MiB, Millis, format_duration

MAX_COMMANDS = 32
MAX_COMMAND_LENGTH = 2048
COMMAND_LISTS = ("checks", "idle_checks", "pair_checks", "repairs")
SHORTEST_PERIOD: Millis = 20
IGNORABLE_FAULTS = ("throttling", "pcie", "infiniband")
# Their checks are compared between hosts as the site's are, under the numbers that follow those.
SLOWDOWN_CHECKS = dict(enumerate(IGNORABLE_FAULTS, MAX_COMMANDS + 1))
LAST_CHECK_NUMBER = max(SLOWDOWN_CHECKS)


class IdleCheck(NamedTuple):
    """A check that needs a host to itself or, if it `is_pair`, two hosts."""

    name: str  # such as "pair check 1"
    command: str
    is_pair: bool


class Health(Frozen, frozen=True):
    """Checks and repairs are shell commands. A null `max_drains` means a fifth of the hosts."""

    interval: Millis = 30 * SECOND
    checks: tuple[str, ...] = ()
    check_timeout: Millis = 2 * MINUTE
    repairs: tuple[str, ...] = ()
    repair_timeout: Millis = 30 * MINUTE
    min_free_disk_mib: MiB = 1024
    ignored_xids: tuple[int, ...] = ()
    degrading_xids: tuple[int, ...] = ()
    wait_for_jobs: bool = False  # If set, a degraded host's jobs are not preempted, but finish.
    max_drains: int | None = None
    max_relapses: int = 2
    relapse_window: Millis = DAY
    webhook: str | None = None
    ignored_faults: tuple[str, ...] = ()  # of IGNORABLE_FAULTS
    idle_checks: tuple[str, ...] = ()
    pair_checks: tuple[str, ...] = ()
    idle_check_timeout: Millis = 30 * MINUTE
    idle_check_interval: Millis = 7 * DAY  # With 0, no check is periodic.

    @property
    def all_idle_checks(self) -> list[IdleCheck]:
        """In the order in which a host runs them."""
        kinds = ("idle", self.idle_checks), ("pair", self.pair_checks)
        return [
            IdleCheck(f"{kind} check {number}", command, kind == "pair")
            for kind, commands in kinds
            for number, command in enumerate(commands, 1)
        ]

    @property
    def comparison_window(self) -> Millis:
        """How long a host may wait for others to run an idle check, and their results are recent.

        It lets another host be emptied, run every idle check, and help with a second try.
        """
        return (len(self.idle_checks) + len(self.pair_checks) + 2) * self.idle_check_timeout

    def without_webhook(self) -> "Health":
        return replace(self, webhook=None)


class Usage(Frozen, frozen=True):
    """A run is idle once none of its GPUs has had over `idle_percent` load for `idle_after`."""

    interval: Millis = 15 * SECOND
    idle_after: Millis = 30 * MINUTE
    idle_percent: int = 2
    stop_idle: bool = False


def health_faults(health: Health, usage: Usage) -> Iterator[str]:
    periods = {
        "interval in [health]": health.interval,
        "check_timeout": health.check_timeout,
        "repair_timeout": health.repair_timeout,
        "idle_check_timeout": health.idle_check_timeout,
        "idle_check_interval": health.idle_check_interval or SHORTEST_PERIOD,
        "relapse_window": health.relapse_window,
        "interval in [usage]": usage.interval,
        "idle_after": usage.idle_after,
    }
    for name, period in periods.items():
        if not SHORTEST_PERIOD <= period <= LONGEST_DURATION:
            yield f"{name} is out of range. Use {format_duration(SHORTEST_PERIOD)} to 100 years."
    for name in ("min_free_disk_mib", "max_drains", "max_relapses"):
        if (getattr(health, name) or 0) < 0:
            yield f"{name} is negative. Use a number from 0 up."
    if not 0 <= usage.idle_percent < 100:
        yield f"idle_percent is {usage.idle_percent}. Use 0 to 99."
    for name in COMMAND_LISTS:
        commands = getattr(health, name)
        if len(commands) > MAX_COMMANDS or any(len(c) > MAX_COMMAND_LENGTH for c in commands):
            yield f"{name} is too long. Move its commands into a script."
        if any(not command.strip() or "\0" in command for command in commands):
            yield f"{name} holds a command that is empty or has a NUL character. Remove it."
    if len(idle := health.idle_checks + health.pair_checks) > len(set(idle)):
        yield "idle_checks and pair_checks hold the same command twice. Remove one."
    if not set(health.ignored_faults).issubset(IGNORABLE_FAULTS):
        yield f"ignored_faults has an unknown name. Use any of {', '.join(IGNORABLE_FAULTS)}."
    if health.webhook is not None and not re.fullmatch(r"https?://[^\s/]\S*", health.webhook):
        yield "webhook is not a URL. Write it like https://hooks.example/ops."


def program_of(command: str) -> str | None:
    """The program that a shell command runs, or None if only a shell could work that out."""
    with suppress(ValueError):
        words = shlex.shlex(command, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        first = next((word for word in words if not re.match(r"\w+=", word)), "")
        if re.fullmatch(r"[\w./+ -]+", first):
            return first
    return None
