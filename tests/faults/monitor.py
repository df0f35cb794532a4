"""Stands in for the agent's health monitor and sampler, and reads the simulated machine."""

import asyncio

from tenure.schemas.events import GpusBusy, HostChecked, RepairEnded, RunIdle
from tenure.schemas.hosts import Condition
from tenure.services.agent.reconciler import CheckStatus

REPAIRS = ("reset", "reboot")


class SimulatedMonitor:
    def __init__(self, host, folder, runs, context, on_change):
        machine = context.launcher  # `run_agent` passes the machine in the launcher's place.
        self._machine, self._world, self._on_change = machine, machine.world, on_change
        self._runs, self._checked = runs, []
        self._repairing = False
        self._machine_changed = machine.changed = asyncio.Event()

    def pending_reports(self, assignment):
        return [*self._health(assignment.care), *self._usage(assignment)]

    def check_status(self, assignment):
        care = assignment.care
        self._checked = [run for run in self._checked if run in self._runs.values()]
        done_after = frozenset(id for id, run in self._runs.items() if run in self._checked)
        condition = care.condition if care.repairing else self._machine.condition
        site_checks = care.site_checks if care.repairing else self._site_checks()
        return CheckStatus(condition, site_checks=site_checks, done_after=done_after)

    def check_after(self, run):
        self._checked.append(run)
        self._on_change()

    def with_recovered_gpus(self, spec, assignment):
        return spec

    async def run(self):
        while await self._machine_changed.wait():
            self._machine_changed.clear()
            self._on_change()

    def _site_checks(self):
        machine = self._machine
        return (1,) if machine.fails_site_check and machine.condition is not Condition.WELL else ()

    def _health(self, care):
        machine, folder = self._machine, self._machine.folder
        if care.repairing is None:
            site_checks = self._site_checks()
            if (machine.condition, site_checks) != (care.condition, care.site_checks):
                yield HostChecked(machine.name, machine.condition, care.repairs, "", site_checks)
        elif machine.processes:
            return  # Runs that were given up for lost die first.
        elif folder.repair_begun < care.repairs:
            folder.repair_begun, self._repairing = care.repairs, True
            self._world.note("repair", f"{care.repairing} on {machine.name}")
            self._world.loop.call_later(
                self._world.log_uniform(0.2, 3), self._repair, care.repairing
            )
        elif not self._repairing:
            yield RepairEnded(machine.name, care.repairs, machine.condition)

    def _repair(self, command):
        if self._world.chance(0.6):
            self._machine.condition = Condition.WELL
        if command == "reboot":
            self._machine.reboot(self._world.log_uniform(1, 15))
        else:
            self._repairing = False
            self._on_change()

    def _usage(self, assignment):
        machine = self._machine
        if machine.busy_gpus != assignment.care.avoided:
            yield GpusBusy(machine.name, machine.busy_gpus)
        for run in assignment.runs:
            process = machine.processes.get((run.job, run.run))
            if process and run.gpus and process.is_idle != run.idle:
                yield RunIdle(run.job, run.run, machine.name, process.is_idle)


class NoOp:
    """Stands in for a part that only reads real devices or files."""

    def __init__(self, *arguments):
        pass

    def pending_reports(self, assignment):
        return []

    async def run(self, *arguments):
        pass
