"""A real agent whose checks and repairs a test orders by hand."""

import asyncio

from msgspec.structs import replace

from tenure.schemas.events import HostChecked, RepairEnded, RunExited
from tenure.schemas.health import Health
from tenure.schemas.hosts import Care
from tenure.services.agent.agent import serve
from tenure.services.agent.machine import Machine, find_accelerators
from tests.support.agent_rig import HOST, Rig
from tests.support.waiting import until


class Clinic(Rig):
    """It believes each report on health, as the scheduler would. Commands run in `work`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.told = []
        self.host_folder = self.state / "hosts" / HOST.name
        self.change(health=Health(interval=20, min_free_disk_mib=0))

    async def start(self, host=HOST, is_real=False):
        joined = asyncio.Event()
        machine = Machine(find_accelerators()) if is_real else None
        self.task = asyncio.create_task(serve([host], self, self.state, joined, False, machine))
        await until(lambda: joined.is_set() or self.task.done(), "the host to join")
        if self.task.done():
            self.task.result()

    def configure(self, **settings):
        self.change(health=replace(self.assignment.health, **settings))

    def order_repair(self, command):
        care = self.assignment.care
        self.change(care=replace(care, repairs=care.repairs + 1, repairing=command))

    async def next_report(self):
        await until(lambda: self.told or self.task.done(), "a report on health")
        return self.told.pop(0) if self.told else self.task.result()

    async def finding(self):
        report = await self.next_report()
        return f"{report.condition}: {report.detail}".removesuffix(": ")

    def lines(self, name):
        file = self.work / name
        return file.read_text().splitlines() if file.exists() else []

    async def has_lines(self, name, count=1):
        await until(lambda: len(self.lines(name)) >= count, f"{count} lines in {name}")
        return self.lines(name)

    async def report(self, report):
        if isinstance(report, RunExited):
            await super().report(report)
        elif isinstance(report, HostChecked | RepairEnded):
            self.told.append(report)
            self.change(care=Care(report.condition, self.assignment.care.repairs))
