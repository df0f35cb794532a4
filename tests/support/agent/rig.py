"""A real agent with real processes, whose assignment the test writes."""

import asyncio
import os
import sys
from collections import defaultdict
from contextlib import suppress

import psutil
from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun, Assignment, Launch
from tenure.schemas.errors import Unavailable
from tenure.schemas.events import RunExited
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Command
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.agent import serve
from tenure.services.agent.links.link import Rejected
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.state_folder import HostFolder
from tests.support.waiting import until, wait_until

HOST = HostSpec("h-1", gpus=8, cpus=4)
HOUR = 3_600_000


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def python(code):
    return [sys.executable, "-S", "-u", "-c", code]


def processes_in(folder):
    """Finds jobs by their working folder, and launchers and supervisors by their log file.

    Each has its name and folder in `info`, since it may be gone before a test could ask it.
    """
    found = []
    for process in psutil.process_iter(["name", "cwd"]):
        with suppress(psutil.Error, OSError):
            places = process.cwd(), os.readlink(f"/proc/{process.pid}/fd/2")  # noqa: PTH115
            if process.pid != os.getpid() and any(p.startswith(f"{folder}/") for p in places):
                found.append(process)
    return found


def kill_processes_in(folder):
    def none_left():
        strays = processes_in(folder)
        for stray in strays:
            with suppress(psutil.Error):
                stray.kill()
        return not strays

    wait_until(none_left, "the test's processes to end")


class AgentRig:
    """Runs an agent, and is its link. While `down`, the control plane is unavailable."""

    def __init__(self, folder):
        self.state = folder / "state"
        self.work = folder / "work"
        self.work.mkdir()
        self.assignment = Assignment("cluster-a", 1, None, (), heartbeat_every=50)
        self.launches = {}
        self.outputs = defaultdict(bytearray)
        self.fully_uploaded = set()
        self.reports = []
        self.joins = []
        self.samples = []
        self.heartbeats = 0
        self.refusals = 0
        self.down = False
        self.store_down = False
        self.task = None
        self._listener = None

    @property
    def exits(self):
        return [report for report in self.reports if isinstance(report, RunExited)]

    async def start(self, host=HOST, as_owner=False, wait=True, machine=None):
        joined, accounts = asyncio.Event(), AccountMode.OWNERS if as_owner else AccountMode.SHARED
        self.task = asyncio.create_task(serve([host], self, self.state, joined, accounts, machine))
        if wait:
            await until(lambda: joined.is_set() or self.task.done(), "the host to join")
            assert joined.is_set() or self.task.result()

    async def stop(self):
        task, self.task, self._listener = self.task, None, None
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    def change(self, **fields):
        self.assignment = replace(self.assignment, **{"step": self.assignment.step + 1} | fields)
        if self._listener:
            self._listener(self.assignment)

    def place(self, command, *, job=None, folder=None, user="researcher", environment=..., **terms):
        """A command is a list of arguments, or a line for bash."""
        job = job or len(self.launches) + 1
        argv = ("bash", "-c", command) if isinstance(command, str) else tuple(command)
        environment = {"PATH": os.environ["PATH"]} if environment is ... else environment
        self.launches[job] = Launch(user, Command(argv, str(folder or self.work)), environment)
        run = replace(AssignedRun(job, 1, (), (HOST.name,), 0, HOUR), **terms)
        self.change(runs=(*self.assignment.runs, run))
        return job

    def order(self, job, order):
        runs = self.assignment.runs
        self.change(runs=tuple(replace(r, order=order) if r.job == job else r for r in runs))

    def release(self, job):
        self.change(runs=tuple(run for run in self.assignment.runs if run.job != job))

    def folder_of(self, job, run=1):
        return HostFolder(self.state, HOST.name).folder_of(RunId(job, run))

    def output(self, job):
        return self.outputs[job].decode()

    async def exit_of(self, job):
        """Waits for a run's exit, and for the last of its output."""
        exit = await until(lambda: next((e for e in self.exits if e.job == job), None), "an exit")
        await until(lambda: job in self.fully_uploaded or not exit.output_held_by, "its output")
        return replace(exit, output_held_by="")

    async def says(self, job, text):
        await until(lambda: text in self.output(job), f"job {job} to say {text!r}")

    async def pids(self, job, count=1):
        """The numbers that a job prints after the word `pid`."""

        def printed():
            lines = self.output(job).split("\n")[:-1]
            found = [int(line.split()[1]) for line in lines if line.startswith("pid ")]
            return found if len(found) >= count else None

        return await until(printed, f"job {job} to print its pids")

    async def idles(self, heartbeats=5):
        """Waits for a few heartbeats, by which time the agent has done all that it means to."""
        enough = self.heartbeats + heartbeats
        await until(lambda: self.heartbeats >= enough, "heartbeats")

    async def follow(self, listeners):
        if HOST.name not in listeners:
            raise Rejected("the token is for another host")
        self._listener = listeners[HOST.name]
        self._listener(self.assignment)
        await asyncio.Future()

    async def fresh_assignment(self, host):
        self._answer()
        return self.assignment

    async def join(self, event):
        self._answer()
        spec = event.host
        self.joins.append(spec)
        same = self.assignment.joined == spec
        self.change(joined=spec, runs=self.assignment.runs if same else ())

    async def heartbeat(self, host):
        self.heartbeats += 1

    async def report(self, report):
        self._answer()
        self.reports.append(report)

    async def sample(self, sample):
        self._answer()
        self.samples.append(sample)

    async def launch_details(self, host, job):
        self._answer()
        if isinstance(self.launches[job], Exception):
            raise self.launches[job]
        return self.launches[job]

    async def upload_output(self, job, upload):
        self._answer()
        if self.store_down:
            raise Unavailable("the database is down")
        if upload.data:
            assert upload.offset <= len(self.outputs[job]), "the output has a gap"
            self.outputs[job][upload.offset : upload.offset + len(upload.data)] = upload.data
        if upload.is_last:
            self.fully_uploaded.add(job)

    def _answer(self):
        if self.down:
            self.refusals += 1
            raise Unavailable("the control plane is down")
