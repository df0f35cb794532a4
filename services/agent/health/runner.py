"""Runs all of a host's checks. Each has its own task and debouncer, so a hung one delays no other.

Besides running at intervals, the checks can be asked to run again soon. Such requests are numbered,
and a check has answered one once it has a conclusive result from a run that began after it.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tenure.schemas.config.health import SLOWDOWN_CHECKS, Health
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

FIRST_REQUEST = 0  # This one is implied by the agent's start.
# Between two requested runs, a check rests this long, or as long as it took if that is longer.
LEAST_REST_SECONDS = 1.0


class HealthCheck(Protocol):
    async def check(self, health: Health) -> CheckResult:
        """It must return within `health.check_timeout`, whatever hangs."""


@dataclass
class _CheckState:
    check: HealthCheck
    debouncer: Debouncer = field(default_factory=Debouncer)
    answered: int = FIRST_REQUEST - 1  # This is the last request that it has answered.
    requested: asyncio.Event = field(default_factory=asyncio.Event)


class CheckRunner:
    def __init__(
        self,
        host: str,
        built_in: Sequence[HealthCheck],
        slowdowns: Mapping[str, HealthCheck],
        on_change: Callable[[], None],
    ) -> None:
        """`slowdowns` are reported like the site's checks, since hosts can share their cause."""
        self._host = host
        self._slowdowns = {
            number: _CheckState(slowdowns[name])
            for number, name in SLOWDOWN_CHECKS.items()
            if name in slowdowns
        }
        self._built_in = [_CheckState(check) for check in built_in]
        self._site: dict[str, _CheckState] = {}  # by command
        self._health: Health | None = None
        self._last_request = FIRST_REQUEST
        self._on_change = on_change

    @property
    def result(self) -> CheckResult:
        """The worst among the checks that have settled."""
        return worst(each.debouncer.settled or WELL for each in self._all)

    @property
    def failing_site_checks(self) -> tuple[int, ...]:
        """Their numbers, from 1. It is empty if a check that has no number fails too."""
        if self._health is None or self._built_in_fails:
            return ()
        failing = (command for command, each in self._site.items() if each.debouncer.is_failing)
        slow = (number for number, each in self._slowdowns.items() if each.debouncer.is_failing)
        return (*(self._health.checks.index(command) + 1 for command in failing), *slow)

    def request(self) -> int:
        """Has every check run again soon. Requests that come close together share a run."""
        self._last_request += 1
        for each in self._all:
            each.requested.set()
        return self._last_request

    def has_answered(self, request: int, health: Health) -> bool:
        """Whether every check has answered the request, or is failing.

        One failing built-in check is enough. One failing site check is not, since the scheduler
        ignores a site check that fails on nearly all hosts.
        """
        return health == self._health and (
            self._built_in_fails
            or all(each.answered >= request or each.debouncer.is_failing for each in self._all)
        )

    def is_settled(self, health: Health) -> bool:
        return health == self._health and all(each.debouncer.settled for each in self._all)

    async def run(self, health: Health) -> None:
        """Keeps running the checks, until it is cancelled."""
        self._configure(health)
        self._on_change()
        async with asyncio.TaskGroup() as tasks:
            for each in self._all:
                tasks.create_task(self._keep_checking(each, health))
            await asyncio.Future()

    async def settle_afresh(
        self, health: Health, deadline: float, lenient_until: float
    ) -> CheckResult:
        """Forgets all results, as after a repair, and runs each check until it settles.

        Each runs at least once, and does not start again after `deadline`. Failures before
        `lenient_until` do not count. Both are monotonic times.
        """
        self._configure(health)
        async with asyncio.TaskGroup() as tasks:
            for each in self._all:
                tasks.create_task(_settle(each, health, deadline, lenient_until))
        return self.result

    @property
    def _all(self) -> list[_CheckState]:
        return [*self._built_in, *self._slowdowns.values(), *self._site.values()]

    @property
    def _built_in_fails(self) -> bool:
        return any(each.debouncer.is_failing for each in self._built_in)

    def _configure(self, health: Health) -> None:
        self._health = health
        self._site = {
            command: self._site.get(command) or _CheckState(SiteCheck(self._host, command))
            for command in health.checks
        }

    async def _keep_checking(self, state: _CheckState, health: Health) -> None:
        debouncer = state.debouncer
        while True:
            before = debouncer.settled, state.answered
            request, began = self._last_request, time.monotonic()
            was_requested = request > max(state.answered, FIRST_REQUEST)
            state.requested.clear()
            debouncer.add(await state.check.check(health))
            if not debouncer.is_in_doubt:
                state.answered = request
            if (debouncer.settled, state.answered) != before:
                self._on_change()
            # A request can cut the pause short, but only after the rest is over.
            rest = pause = seconds(debouncer.pause(health.interval))
            if not (debouncer.is_in_doubt or debouncer.is_failing):
                took = time.monotonic() - began
                rest = min(max(LEAST_REST_SECONDS, took), pause) if was_requested else 0
            await asyncio.sleep(rest)
            await wait_for_event(state.requested, pause - rest)


async def _settle(
    state: _CheckState, health: Health, deadline: float, lenient_until: float
) -> None:
    state.debouncer = debouncer = Debouncer()
    while True:
        result = await state.check.check(health)
        now = time.monotonic()
        if result != WELL and now < lenient_until:
            pause = seconds(min(health.interval, PAUSE_AFTER_A_FAILURE))
        else:
            debouncer.add(result)
            pause = seconds(debouncer.pause(health.interval))
        if debouncer.settled or now + pause > deadline:
            debouncer.settled = debouncer.settled or result  # Out of time, the last one stands.
            return
        await asyncio.sleep(pause)
