"""Checks a host, and repairs it when told to."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from weakref import WeakKeyDictionary

from tenure.schemas.assignment import Assignment, HealthAssignment
from tenure.schemas.config.health import Health
from tenure.schemas.events import AgentReport, HostChecked, RepairEnded
from tenure.schemas.hosts import HostSpec
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import format_duration, seconds
from tenure.services.agent.blocking_call import wait_for_event
from tenure.services.agent.health.checks import DiskCheck, FabricCheck
from tenure.services.agent.health.gpu_check import GpuCheck
from tenure.services.agent.health.repair import Repairer, RepairOrder
from tenure.services.agent.health.results import CheckResult, worst
from tenure.services.agent.health.runner import AT_START, CheckRunner, HealthCheck
from tenure.services.agent.reconciler import CheckStatus, RunId
from tenure.services.agent.runs.run import AgentContext, LocalRun

MAX_DETAIL_LENGTH = 2 * MAX_TEXT_LENGTH
QUIET_SECONDS = 20.0  # Checks that keep a new agent waiting for longer are logged.

logger = logging.getLogger(__name__)


class HealthMonitor:
    def __init__(
        self,
        host: str,
        folder: Path,
        runs: Mapping[RunId, LocalRun],
        means: AgentContext,
        changed: Callable[[], None],
    ) -> None:
        self._host = host
        self._runs = runs
        self._disk = means.disk
        self._machine = means.machine
        self._changed = changed
        found = means.machine.accelerators
        self._gpus = GpuCheck(folder / "gpus", changed, found) if means.is_real else None
        built_in: list[HealthCheck] = []
        if gpus := self._gpus:
            built_in = [gpus, FabricCheck(host, lambda: gpus.found), DiskCheck(folder)]
        self._checkup = CheckRunner(host, built_in, changed)
        self._repairer = Repairer(host, folder, means.disk, means.is_real)
        self._health: Health | None = None
        self._due: RepairOrder | None = None
        self._ended: dict[RepairOrder, RepairEnded] = {}  # the last one only
        self._has_news = asyncio.Event()
        self._has_result_in: str | None = None  # the cluster whose checks have all answered once
        self._requests: WeakKeyDictionary[LocalRun, int] = WeakKeyDictionary()

    def checks(self, assignment: Assignment) -> CheckStatus:
        """Take up the assignment's checks, even before the host has joined, and give their state.

        During a repair none may run, and what the scheduler believes stands.
        """
        care, health = assignment.care, assignment.health
        if care.repairing:
            return CheckStatus(care.condition, site_checks=care.site_checks)
        self._aim_at(health, None)
        if self._checkup.has_answered(AT_START, health):
            self._has_result_in = assignment.cluster
        result = self._result(assignment)
        done_after = frozenset(
            id
            for id, run in self._runs.items()
            if run in self._requests and self._checkup.has_answered(self._requests[run], health)
        )
        has_result = self._has_result_in == assignment.cluster
        return CheckStatus(
            result.condition, result.detail, result.site_checks, has_result, done_after
        )

    def check_after(self, run: LocalRun) -> None:
        """Look afresh, since this run has ended badly. Asking again changes nothing."""
        if run not in self._requests:
            self._requests[run] = self._checkup.request_looks()
            self._changed()  # A host with no checks has answered already.

    def reports(self, assignment: Assignment) -> list[AgentReport]:
        """Take in the assignment of a host that has joined, and give what it does not reflect."""
        care = assignment.care
        if care.repairing:
            order = RepairOrder(assignment.cluster, care.repairs, care.repairing)
            is_empty = not any(run.local.alive for run in self._runs.values())
            self._aim_at(
                assignment.health, order if is_empty and order not in self._ended else None
            )
            return [self._ended[order]] if order in self._ended else []
        result = self._result(assignment)
        is_known = (result.condition, result.site_checks) == (care.condition, care.site_checks)
        return [] if is_known else [result]

    def recount(self, spec: HostSpec, assignment: Assignment) -> HostSpec:
        """Offer GPUs that have come back. That would cost a host its runs, so it must have none."""
        if self._gpus and self._gpus.found != self._machine.accelerators and not assignment.runs:
            return self._machine.refit(spec, self._gpus.found)
        return spec

    async def run(self) -> None:
        await self._disk.do(self._repairer.take_room)
        await self._has_news.wait()
        while self._health is not None:
            self._has_news.clear()
            if self._due is not None and self._due not in self._ended:
                await self._repair(self._due, self._health)
            else:
                await self._watch_until_news(self._health)

    def _aim_at(self, health: Health, due: RepairOrder | None) -> None:
        if (health, due) != (self._health, self._due):
            self._health, self._due = health, due
            self._has_news.set()

    def _result(self, assignment: Assignment) -> HostChecked:
        """One check can make a host worse. To make it better takes them all."""
        care, found = assignment.care, self._checkup.finding
        failing = self._checkup.failing_site_checks
        if not (_is_worse(found, failing, care) or self._checkup.is_settled(assignment.health)):
            found, failing = CheckResult(care.condition), care.site_checks
        detail = found.detail[:MAX_DETAIL_LENGTH]
        return HostChecked(self._host, found.condition, care.repairs, detail, failing)

    async def _watch_until_news(self, health: Health) -> None:
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self._checkup.watch(health))
            await wait_for_event(self._has_news, QUIET_SECONDS)
            if self._has_result_in is None and not self._has_news.is_set():
                logger.warning(
                    "%s starts no run until its checks have answered. Each may take up to %s.",
                    *(self._host, format_duration(health.check_timeout)),
                    extra={"host": self._host},
                )
            await self._has_news.wait()
            watching.cancel()

    async def _repair(self, order: RepairOrder, health: Health) -> None:
        if self._gpus:
            await self._gpus.let_go(health)
        attempt = await self._repairer.carry_out(order, health.repair_timeout)
        if attempt.fault:
            logger.warning("on %s, %s", self._host, attempt.fault, extra={"host": self._host})
        elif self._gpus:
            self._gpus.forget_xids()
        health = self._health or health
        # After a boot, the driver and the fabric may come up later than the agent.
        warm_up = seconds(health.check_timeout) if attempt.has_rebooted else 0
        found = await self._checkup.start_over(health, attempt.deadline, time.monotonic() + warm_up)
        detail = worst([found, CheckResult(found.condition, attempt.fault)]).detail[
            :MAX_DETAIL_LENGTH
        ]
        self._ended = {order: RepairEnded(self._host, order.number, found.condition, detail)}
        self._changed()


def _is_worse(
    found: CheckResult, failing_site_checks: tuple[int, ...], care: HealthAssignment
) -> bool:
    """Another check that fails counts too: the scheduler may be ignoring those that it knows of."""
    if found.severity > CheckResult(care.condition).severity:
        return True
    is_built_in = found.severity > 0 and not failing_site_checks
    return bool(care.site_checks) and (
        is_built_in or not {*failing_site_checks} <= {*care.site_checks}
    )
