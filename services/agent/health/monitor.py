"""Keeps a host's checks running, reports their results, and carries out ordered repairs.

The host's loop calls in with each assignment. That only sets what `run` should be doing, which is
either checking or repairing, and reads off the results so far.
"""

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
from tenure.services.agent.health.idle_check import IdleChecker
from tenure.services.agent.health.repair import Repairer, RepairOrder
from tenure.services.agent.health.results import CheckResult, worst
from tenure.services.agent.health.runner import FIRST_REQUEST, CheckRunner, HealthCheck
from tenure.services.agent.health.slowdowns import InfinibandCheck, PcieCheck, ThrottleCheck
from tenure.services.agent.reconciler import CheckStatus, RunId
from tenure.services.agent.runs.run import AgentContext, LocalRun

MAX_DETAIL_LENGTH = 2 * MAX_TEXT_LENGTH
SLOW_START_SECONDS = 20.0  # It is logged if a new agent waits longer than this for its checks.

logger = logging.getLogger(__name__)


class HealthMonitor:
    def __init__(
        self,
        host: str,
        folder: Path,
        runs: Mapping[RunId, LocalRun],
        context: AgentContext,
        on_change: Callable[[], None],
    ) -> None:
        self._host = host
        self._runs = runs
        self._context = context
        self._on_change = on_change
        self._gpu_check: GpuCheck | None = None
        built_in: list[HealthCheck] = []
        slowdowns: dict[str, HealthCheck] = {}
        if context.is_real:
            gpus = GpuCheck(folder / "gpus", on_change, context.machine.accelerators)
            built_in = [gpus, FabricCheck(host, lambda: gpus.accelerators), DiskCheck(folder)]
            slowdowns = {
                "throttling": ThrottleCheck(folder / "throttling"),
                "pcie": PcieCheck(folder / "pcie"),
                "infiniband": InfinibandCheck(folder / "infiniband"),
            }
            self._gpu_check = gpus
        self._checks = CheckRunner(host, built_in, slowdowns, on_change)
        self._repairer = Repairer(host, folder, context.io, context.is_real)
        self._idle_checker = IdleChecker(folder, context.io, on_change)
        self._health: Health | None = None
        self._repair_due: RepairOrder | None = None
        self._goal_changed = asyncio.Event()
        self._last_repair: dict[RepairOrder, RepairEnded] = {}  # It holds one entry at most.
        self._checked_cluster: str | None = None  # All of this cluster's checks have answered once.
        self._requests: WeakKeyDictionary[LocalRun, int] = WeakKeyDictionary()

    def check_status(self, assignment: Assignment) -> CheckStatus:
        """Starts the assignment's checks, even before the host has joined, and returns their state.

        During a repair no check may run, so the scheduler's own view is returned.
        """
        care, health = assignment.care, assignment.health
        self._idle_checker.follow(assignment, self._is_empty())
        if care.repairing:
            return CheckStatus(care.condition, site_checks=care.site_checks)
        self._set_goal(health, None)
        if self._checks.has_answered(FIRST_REQUEST, health):
            self._checked_cluster = assignment.cluster
        report = self._report(assignment)
        done_after = frozenset(
            id
            for id, run in self._runs.items()
            if run in self._requests and self._checks.has_answered(self._requests[run], health)
        )
        has_result = self._checked_cluster == assignment.cluster
        return CheckStatus(
            report.condition, report.detail, report.site_checks, has_result, done_after
        )

    def check_after(self, run: LocalRun) -> None:
        """Runs the checks again, since this run has ended badly. Asking twice changes nothing."""
        if run not in self._requests:
            self._requests[run] = self._checks.request()
            self._on_change()  # A host with no checks has answered already.

    def pending_reports(self, assignment: Assignment) -> list[AgentReport]:
        """Starts an ordered repair once no run is alive, and returns what is yet to be reported."""
        care = assignment.care
        if care.repairing:
            order = RepairOrder(assignment.cluster, care.repairs, care.repairing)
            ended = self._last_repair.get(order)
            may_start = ended is None and self._is_empty()
            self._set_goal(assignment.health, order if may_start else None)
            return [ended] if ended else []
        report = self._report(assignment)
        is_known = (report.condition, report.site_checks) == (care.condition, care.site_checks)
        return [*([] if is_known else [report]), *self._idle_checker.pending_reports()]

    def with_recovered_gpus(self, spec: HostSpec, assignment: Assignment) -> HostSpec:
        """Offers GPUs that have come back. A changed host loses its runs, so it must have none."""
        machine, gpus = self._context.machine, self._gpu_check
        if gpus and gpus.accelerators != machine.accelerators and not assignment.runs:
            return machine.set_accelerators(spec, gpus.accelerators)
        return spec

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._idle_checker.run())
            await self._check_or_repair()

    def _is_empty(self) -> bool:
        return not any(run.is_alive for run in self._runs.values())

    async def _check_or_repair(self) -> None:
        await self._context.io.run(self._repairer.reserve_space)
        await self._goal_changed.wait()
        while self._health is not None:
            self._goal_changed.clear()
            if self._repair_due is not None and self._repair_due not in self._last_repair:
                await self._repair(self._repair_due, self._health)
            else:
                await self._check_until_goal_changes(self._health)

    def _set_goal(self, health: Health, repair_due: RepairOrder | None) -> None:
        if (health, repair_due) != (self._health, self._repair_due):
            self._health, self._repair_due = health, repair_due
            self._goal_changed.set()

    def _report(self, assignment: Assignment) -> HostChecked:
        """One settled check can make the host worse. All must have settled to make it better."""
        care, result = assignment.care, self._checks.result
        failing = self._checks.failing_site_checks
        if not (_is_worse(result, failing, care) or self._checks.is_settled(assignment.health)):
            result, failing = CheckResult(care.condition), care.site_checks
        detail = result.detail[:MAX_DETAIL_LENGTH]
        return HostChecked(self._host, result.condition, care.repairs, detail, failing)

    async def _check_until_goal_changes(self, health: Health) -> None:
        async with asyncio.TaskGroup() as tasks:
            checking = tasks.create_task(self._checks.run(health))
            await wait_for_event(self._goal_changed, SLOW_START_SECONDS)
            if self._checked_cluster is None and not self._goal_changed.is_set():
                logger.warning(
                    "%s starts no run until its checks have answered. Each may take up to %s.",
                    *(self._host, format_duration(health.check_timeout)),
                    extra={"host": self._host},
                )
            await self._goal_changed.wait()
            checking.cancel()

    async def _repair(self, order: RepairOrder, health: Health) -> None:
        if self._gpu_check:
            await self._gpu_check.close_driver(health)
        repair = await self._repairer.run(order, health.repair_timeout)
        if repair.fault:
            logger.warning("on %s, %s", self._host, repair.fault, extra={"host": self._host})
        elif self._gpu_check:
            self._gpu_check.forget_xids()
        health = self._health or health
        # After a boot, the driver and the fabric may come up later than the agent.
        warm_up = seconds(health.check_timeout) if repair.has_rebooted else 0
        after = await self._checks.settle_afresh(
            health, repair.deadline, time.monotonic() + warm_up
        )
        detail = worst([after, CheckResult(after.condition, repair.fault)]).detail
        ended = RepairEnded(self._host, order.number, after.condition, detail[:MAX_DETAIL_LENGTH])
        self._last_repair = {order: ended}
        self._on_change()


def _is_worse(
    result: CheckResult, failing_site_checks: tuple[int, ...], care: HealthAssignment
) -> bool:
    """One more failing check counts as worse: the scheduler may be ignoring the known ones."""
    if result.severity > CheckResult(care.condition).severity:
        return True
    built_in_fails = result.severity > 0 and not failing_site_checks
    return bool(care.site_checks) and (
        built_in_fails or not {*failing_site_checks} <= {*care.site_checks}
    )
