"""All of a host's checks. Each has its own pace and verdict, so a hung one holds back no other."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tenure.schemas.config.health import Health
from tenure.schemas.units import seconds
from tenure.services.agent.blocking_call import wait_for_event
from tenure.services.agent.health.checks import SiteCheck
from tenure.services.agent.health.results import (
    PAUSE_AFTER_A_FAILURE,
    WELL,
    CheckResult,
    Debouncer,
    worst,
)

AT_START = 0  # the number of the request that each check's first conclusive look answers
# Between two looks that were asked for, a check rests this long, or as long as it took.
LEAST_REST_SECONDS = 1.0


class HealthCheck(Protocol):
    async def look(self, health: Health) -> CheckResult:
        """It answers within `check_timeout`, whatever hangs."""


@dataclass
class _Watched:
    check: HealthCheck
    verdict: Debouncer = field(default_factory=Debouncer)
    answered: int = AT_START - 1  # the last request from before a look that left no doubt
    is_asked: asyncio.Event = field(default_factory=asyncio.Event)


class CheckRunner:
    def __init__(
        self, host: str, built_in: Sequence[HealthCheck], changed: Callable[[], None]
    ) -> None:
        self._host = host
        self._built_in = [_Watched(check) for check in built_in]
        self._of_site: dict[str, _Watched] = {}
        self._health: Health | None = None
        self._requests = AT_START
        self._changed = changed

    @property
    def finding(self) -> CheckResult:
        """Of the checks that have settled."""
        return worst(each.verdict.settled or WELL for each in self._all)

    @property
    def failing_site_checks(self) -> tuple[int, ...]:
        """Their numbers, from 1. None are given if a built-in check fails too."""
        if self._health is None or self._built_in_fails:
            return ()
        commands = self._health.checks
        return tuple(
            commands.index(command) + 1
            for command, each in self._of_site.items()
            if each.verdict.is_failing
        )

    def request_looks(self) -> int:
        """Have every check look again soon. Requests that come close together share a look."""
        self._requests += 1
        for each in self._all:
            each.is_asked.set()
        return self._requests

    def has_answered(self, request: int, health: Health) -> bool:
        """Whether each check is failing, or has passed a look that began after the request.

        A built-in check that fails is answer enough. One of the site's is not, since the scheduler
        may take it to be wrong.
        """
        return health == self._health and (
            self._built_in_fails
            or all(each.answered >= request or each.verdict.is_failing for each in self._all)
        )

    def is_settled(self, health: Health) -> bool:
        return health == self._health and all(each.verdict.settled for each in self._all)

    async def watch(self, health: Health) -> None:
        """Keep looking, until cancelled."""
        self._take_up(health)
        self._changed()
        async with asyncio.TaskGroup() as tasks:
            for each in self._all:
                tasks.create_task(self._keep_looking(each, health))
            await asyncio.Future()

    async def start_over(
        self, health: Health, last_look: float, lenient_until: float
    ) -> CheckResult:
        """Settle every check afresh. No look starts after `last_look`, but for each check's first.

        Until `lenient_until`, a failure does not count. Both are monotonic times.
        """
        self._take_up(health)
        async with asyncio.TaskGroup() as tasks:
            for each in self._all:
                tasks.create_task(_settle(each, health, last_look, lenient_until))
        return self.finding

    @property
    def _all(self) -> list[_Watched]:
        return [*self._built_in, *self._of_site.values()]

    @property
    def _built_in_fails(self) -> bool:
        return any(each.verdict.is_failing for each in self._built_in)

    def _take_up(self, health: Health) -> None:
        self._health = health
        self._of_site = {
            command: self._of_site.get(command) or _Watched(SiteCheck(self._host, command))
            for command in health.checks
        }

    async def _keep_looking(self, watched: _Watched, health: Health) -> None:
        verdict = watched.verdict
        while True:
            before = verdict.settled, watched.answered
            request, began = self._requests, time.monotonic()
            was_requested = request > max(watched.answered, AT_START)
            watched.is_asked.clear()
            verdict.add(await watched.check.look(health))
            if not verdict.is_in_doubt:
                watched.answered = request
            if (verdict.settled, watched.answered) != before:
                self._changed()
            rest = pause = seconds(verdict.pause(health.interval))
            if not (verdict.is_in_doubt or verdict.is_failing):
                took = time.monotonic() - began
                rest = min(max(LEAST_REST_SECONDS, took), pause) if was_requested else 0
            await asyncio.sleep(rest)
            await wait_for_event(watched.is_asked, pause - rest)


async def _settle(
    watched: _Watched, health: Health, last_look: float, lenient_until: float
) -> None:
    watched.verdict = verdict = Debouncer()
    while True:
        finding = await watched.check.look(health)
        now = time.monotonic()
        if finding != WELL and now < lenient_until:
            pause = seconds(min(health.interval, PAUSE_AFTER_A_FAILURE))
        else:
            verdict.add(finding)
            pause = seconds(verdict.pause(health.interval))
        if verdict.settled or now + pause > last_look:
            verdict.settled = verdict.settled or finding  # With no time left, the last one stands.
            return
        await asyncio.sleep(pause)
