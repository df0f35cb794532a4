"""Finds out whether this machine can suspend runs, by dumping a small program and restoring it.

The program goes through a real supervisor, as a job does. `criu check` would prove much less.
"""

import asyncio
import os
import platform
import re
import shutil
import signal
import sys
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pynvml

from tenure.schemas.assignment import AssignedRun
from tenure.schemas.hosts import HostSpec
from tenure.schemas.system.run_variables import RUN_FILE, RUN_FILE_VARIABLE
from tenure.services.agent.blocking_call import BlockingCaller, IoThreads, until
from tenure.services.agent.discovery.accelerators import NVIDIA
from tenure.services.agent.discovery.machine import LocalMachine
from tenure.services.agent.discovery.nvidia import nvml_session
from tenure.services.agent.linux.cgroups import remove_cgroup
from tenure.services.agent.linux.kernel_files import read_text
from tenure.services.agent.runs.grant import Grant, apply_limits, filters_gpus, grant_for
from tenure.services.agent.runs.handles import LauncherHandle, SupervisorHandle
from tenure.services.agent.supervisor import scripts
from tenure.services.agent.supervisor.accounts import agent_library_path, agent_path
from tenure.services.agent.supervisor.control import Control
from tenure.services.agent.supervisor.output import frames_in
from tenure.services.agent.supervisor.run_folder import (
    TAG_VARIABLE,
    RunFolder,
    RunRecord,
    RunRequest,
    SuspendPlan,
    SuspendResult,
    boot_id,
)

TRIAL_SECONDS = 30.0  # for each of the dump and the restore
MAX_IMAGE_MIB = 64 * 1024
MAX_LINES_SHOWN = 3
TRIAL_FAILED = "a trial with"  # A fault that starts otherwise says what the machine lacks.
GPUS_IN_USE = "its GPUs were in use, so they were not tried. Restart its agent while they are free"

# Each program says that it is ready, and exits with 0 once its file of variables names run 2.
_PLAIN_PROGRAM = """
echo ready
until grep -q '"TENURE_RUN": "2"' "$TENURE_RUN_FILE"; do sleep 0.05; done
"""
_GPU_PROGRAM = """
import ctypes as c, json, os, time
cuda = c.CDLL("libcuda.so.1")
context, memory, size = c.c_void_p(), c.c_uint64(), c.c_size_t(1 << 20)
def call(name, *arguments):
    if code := getattr(cuda, name)(*arguments):
        raise SystemExit(f"{name} failed with {code}")
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", c.byref(context), 0)
call("cuCtxSetCurrent", context)
call("cuMemAlloc_v2", c.byref(memory), size)
call("cuMemsetD8_v2", memory, 42, size)
call("cuCtxSynchronize")
print("ready", flush=True)
while json.load(open(os.environ["TENURE_RUN_FILE"]))["TENURE_RUN"] != "2":
    time.sleep(0.05)
copy = c.create_string_buffer(size.value)
call("cuMemcpyDtoH_v2", copy, memory, size)
if copy.raw != bytes([42]) * size.value:
    raise SystemExit("the GPU's memory came back changed")
"""


class Ability(NamedTuple):
    """With no `criu`, the machine suspends nothing. `traits` are what like hosts have in common."""

    criu: str = ""
    traits: str = ""
    suspends_gpus: bool = False
    fault: str = ""
    has_real_gpus: bool = False


@dataclass(frozen=True)
class Trial:
    folder: Path
    launcher: LauncherHandle
    io: IoThreads
    machine: LocalMachine
    account: str | None  # as which the program and CRIU run, as they would for a job
    busy_gpus: Callable[[HostSpec], Awaitable[set[int]]]

    async def run(self, spec: HostSpec) -> Ability:
        criu = shutil.which("criu", path=agent_path())
        if criu is None:
            return Ability(fault="criu is not on the agent's PATH")
        if os.geteuid() != 0:
            return Ability(fault="the agent is not root")
        traits = await self.io.run(_traits, criu)
        plain, setting = ["/bin/sh", "-c", _PLAIN_PROGRAM], f"{traits} {boot_id()} {self.account}"
        attempt = partial(self._suspend, criu, plain, self.account, Grant(), Grant())
        if fault := await self._unless_passed("suspends", setting, attempt):
            return Ability(fault=f"{TRIAL_FAILED} a small program failed: {fault}")
        if not self.machine.accelerators.uuids:  # Any GPUs that it offers are pretend ones.
            return Ability(criu, traits, suspends_gpus=True)
        traits += f" {spec.gpu_model} {spec.gpus} {await _driver_version()}"
        fault = self._why_not_gpus(spec) or await self._try_gpus(criu, traits, spec)
        return Ability(criu, traits, not fault, fault, has_real_gpus=True)

    def _why_not_gpus(self, spec: HostSpec) -> str:
        found = self.machine.accelerators
        if found.vendor != NVIDIA or found.slices or not found.gpus:
            return "only whole GPUs of NVIDIA's can be suspended"
        if spec.gpus > 1 and not filters_gpus(self.machine):
            return "no cgroup keeps a restored run off the GPUs that it had before"
        return ""

    async def _try_gpus(self, criu: str, traits: str, spec: HostSpec) -> str:
        """A job seldom gets the same GPU again, so the program moves from the first to the last."""
        gpus, name, setting = (0, spec.gpus - 1), "suspends-gpus", f"{traits} {self.account}"
        # The program takes hundreds of MiB on a GPU, which a job there may be about to need.
        if not self._has_passed(name, setting) and (await self.busy_gpus(spec)).intersection(gpus):
            return GPUS_IN_USE
        runs = [AssignedRun(0, 0, (gpu,), (spec.name,), 0, 0) for gpu in gpus]
        first, second = (grant_for(run, spec, self.machine, ()) for run in runs)
        argv = [sys.executable, "-I", "-S", "-c", _GPU_PROGRAM]
        attempt = partial(self._suspend, criu, argv, self.account, first, second)
        fault = await self._unless_passed(name, setting, attempt)
        return fault and f"{TRIAL_FAILED} a GPU failed: {fault}"

    async def _unless_passed(
        self, name: str, setting: str, attempt: Callable[[], Awaitable[str]]
    ) -> str:
        """A pass is remembered, so an agent that restarts neither delays nor disturbs its runs."""
        if self._has_passed(name, setting):
            return ""
        if not (fault := await attempt()):
            with suppress(OSError):
                self.folder.with_name(name).write_text(setting)
        return fault

    def _has_passed(self, name: str, setting: str) -> bool:
        return read_text(self.folder.with_name(name)).strip() == setting

    async def _suspend(
        self, criu: str, argv: list[str], account: str | None, first: Grant, second: Grant
    ) -> str:
        """Returns what went wrong, or ""."""
        image = str(self.folder / "image")
        plan = SuspendPlan(criu, agent_path(), "", image, TRIAL_SECONDS, MAX_IMAGE_MIB)
        try:
            await self.io.run(shutil.rmtree, self.folder, True)
            self.folder.mkdir(mode=0o700)
            _, dumped, output = await self._supervise(1, argv, account, first, plan)
            if not dumped.digest:
                return output or "it was not dumped"
            plan = plan._replace(
                dump_seconds=0,
                restore_from=image,
                restore_digest=dumped.digest,
                restore_mib=dumped.size_mib,
                restore_seconds=TRIAL_SECONDS,
            )
            record, restored, output = await self._supervise(2, ["true"], account, second, plan)
            has_passed = restored.was_restored and record.exit_code == 0
            return "" if has_passed else output or "it did not go on after its restore"
        except OSError as error:
            return error.strerror or "it hung"
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)  # A supervisor then kills its run.

    async def _supervise(
        self, run: int, argv: list[str], account: str | None, grant: Grant, plan: SuspendPlan
    ) -> tuple[RunRecord, SuspendResult, str]:
        """A run that is to be dumped is preempted as soon as it has written anything."""
        folder, tag = RunFolder(self.folder / str(run)), uuid.uuid4().hex
        own = {"TENURE_HOST": "this host", "TENURE_RUN": str(run), TAG_VARIABLE: tag}
        own["LD_LIBRARY_PATH"] = agent_library_path()
        variables = own | grant.variables | {RUN_FILE_VARIABLE: str(RUN_FILE)}
        request = RunRequest(str(folder.path), argv, "/", None, variables, account, 0, 0)
        plan = plan._replace(
            gpu_uuids=grant.gpu_uuids,
            gpu_memory_mib=min(grant.gpu_memory_mib, 1024),
            library_path=agent_library_path(),
        )
        request = request._replace(stop_signal=signal.SIGKILL, max_output_mib=1, suspend=plan)
        if grant.cgroup:
            request = request._replace(limits=apply_limits(grant, self.machine))
        supervisor = SupervisorHandle(folder, self.io)
        try:
            await self.io.run(supervisor.launch, self.launcher, RunRecord(tag), request)
            async with asyncio.timeout(2 * TRIAL_SECONDS):
                if plan.dump_seconds:
                    await until(lambda: folder.output.exists() or bool(folder.read().ending))
                    supervisor.send(Control.PREEMPT)
                record = await supervisor.wait()
        finally:
            supervisor.close()
            if grant.cgroup:
                await self.io.run(remove_cgroup, grant.cgroup)
        return record, folder.read_suspension(), _summary(folder) or record.detail


def _summary(folder: RunFolder) -> str:
    """The output says why a dump or a restore failed, with CRIU's own errors."""
    frames = frames_in(folder.output.read_bytes() if folder.output.exists() else b"")
    lines = b"".join(frame.data for frame in frames).splitlines()
    shown = [scripts.last_line(line) for line in lines if line.strip() not in (b"", b"ready")]
    return " ".join(shown[:MAX_LINES_SHOWN]).removeprefix("[tenure: ").removesuffix("]")


def _traits(criu: str) -> str:
    """A restored process goes on using the instructions and the libraries that it had found."""
    command = scripts.Script("criu", [criu, "--version"], {"PATH": agent_path()}, TRIAL_SECONDS)
    cpu = re.search(r"^(?:flags|Features)\s*:(.*)", read_text(Path("/proc/cpuinfo")), re.MULTILINE)
    python = os.path.realpath(sys.executable), *sys.version.split()
    libc = os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in os.confstr_names else ""
    parts = scripts.execute(command)[1], platform.machine(), cpu and cpu[1].strip(), libc, *python
    return " ".join(filter(None, parts))


async def _driver_version() -> str:
    def ask() -> str:
        with nvml_session():
            return str(pynvml.nvmlSystemGetDriverVersion())

    try:
        return await BlockingCaller().call(ask, TRIAL_SECONDS)
    except (TimeoutError, pynvml.NVMLError):
        return "unknown"
