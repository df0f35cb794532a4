"""A real agent whose checks and repairs a test orders by hand."""

from msgspec.structs import replace

from tenure.schemas.assignment import HealthAssignment
from tenure.schemas.config.health import Health
from tenure.schemas.events import CheckEnded, HostChecked, RepairEnded, RunExited
from tenure.schemas.hosts import Condition
from tenure.services.agent.discovery.machine import LocalMachine, find_accelerators
from tests.support.agent.rig import HOST, AgentRig
from tests.support.waiting import until


class HealthRig(AgentRig):
    """It accepts each report on health, as the scheduler would. Commands run in `work`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.health_reports = []
        self.accepts_reports = True
        self.host_folder = self.state / "hosts" / HOST.name
        self.change(health=Health(interval=20, min_free_disk_mib=0))

    async def start(self, host=HOST, is_real=False, wait=True):
        machine = LocalMachine(find_accelerators()) if is_real else None
        await super().start(host, wait=wait, machine=machine)

    def configure(self, **settings):
        self.change(health=replace(self.assignment.health, **settings))

    def order_repair(self, command):
        care = self.assignment.care
        self.change(care=replace(care, repairs=care.repairs + 1, repairing=command))

    def order_check(self, check):
        self.change(care=replace(self.assignment.care, checking=check))

    async def next_report(self):
        await until(lambda: self.health_reports or self.task.done(), "a report on health")
        return self.health_reports.pop(0) if self.health_reports else self.task.result()

    async def next_result(self):
        report = await self.next_report()
        return f"{report.condition}: {report.detail}".removesuffix(": ")

    def lines(self, name):
        file = self.work / name
        return file.read_text().splitlines() if file.exists() else []

    async def has_lines(self, name, count=1):
        await until(lambda: len(self.lines(name)) >= count, f"{count} lines in {name}")
        return self.lines(name)

    async def join(self, event):
        care = self.assignment.care
        if (event.condition, event.site_checks) != (care.condition, care.site_checks):
            self._accept(event)
        await super().join(event)

    async def report(self, report):
        if isinstance(report, RunExited):
            await super().report(report)
        elif isinstance(report, HostChecked | RepairEnded):
            self._accept(report)
        elif isinstance(report, CheckEnded):
            self.health_reports.append(report)
            self.order_check(None)

    def _accept(self, report):
        self.health_reports.append(report)
        if self.accepts_reports:
            care, is_well = self.assignment.care, report.condition is Condition.WELL
            failing = getattr(report, "site_checks", () if is_well else care.site_checks)
            self.change(care=HealthAssignment(report.condition, care.repairs, site_checks=failing))
