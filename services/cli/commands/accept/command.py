"""`tenure accept`: runs the checks on a throwaway cluster, and then removes all of it."""

import ctypes.util
import logging
import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import pynvml

from tenure.schemas.config.cluster import Config, Policy
from tenure.schemas.config.health import Health, Usage
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.system.accounts import own_account
from tenure.schemas.units import SECOND
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.discovery.accelerators import Accelerators
from tenure.services.agent.discovery.machine import DRIVER_TIMEOUT_SECONDS, machine_name
from tenure.services.agent.discovery.nvidia import find_nvidia
from tenure.services.agent.linux.systemd import Lingering
from tenure.services.agent.state_folder import LINGERING
from tenure.services.agent.supervisor.accounts import account_of
from tenure.services.agent.supervisor.start_errors import CannotStart
from tenure.services.agent.usage.meter import looks_busy
from tenure.services.agent.usage.probe import NvmlProbe
from tenure.services.cli.commands.accept import cuda_job, report
from tenure.services.cli.commands.accept.checks import Checks, NotTried
from tenure.services.cli.commands.accept.jobs import Failed, Jobs
from tenure.services.cli.commands.accept.report import Finding, Report, Result
from tenure.services.cli.commands.arguments import add_json
from tenure.services.cli.output.tables import print_fields, print_table
from tenure.services.cli.output.terminal import note, print_json
from tenure.services.client.client import AsyncClient
from tenure.services.client.home import Home
from tenure.services.runtime.all_in_one import all_services
from tenure.services.runtime.listener import listen_on_loopback
from tenure.services.runtime.process import run_until_stopped
from tenure.services.runtime.storage import Storage

T = TypeVar("T")

# Only the periods differ from the defaults, so that the checks take seconds.
CONFIG = Config(
    policy=Policy(grace=10 * SECOND),
    health=Health(interval=SECOND),
    usage=Usage(interval=SECOND // 2, idle_after=2 * SECOND),
)
PREREQUISITES = ("health", "discovery", "cuda")


def configure_accept(parser: ArgumentParser) -> None:
    meaning = "the account that the jobs run as (default: nobody under root, else your own)"
    parser.add_argument("--account", metavar="NAME", help=meaning)
    meaning = "NCCL's library, if the system has none; PyTorch brings nvidia/nccl/lib/libnccl.so.2"
    parser.add_argument("--nccl", type=Path, metavar="FILE", help=meaning)
    add_json(parser)
    parser.epilog = (
        "Run it as the agent's account, while no job uses the GPUs. It needs no cluster."
    )


def run_accept(args: Namespace) -> int:
    acceptance = Acceptance(_account(args.account), _nccl_library(args.nccl))
    with tempfile.TemporaryDirectory(prefix="tenure-accept-", ignore_cleanup_errors=True) as folder:
        if run_until_stopped(acceptance.run(Path(folder)), logging.WARNING):
            raise KeyboardInterrupt
    machine, findings = acceptance.report.machine, acceptance.report.findings
    if args.json:
        print_json(acceptance.report)
    else:
        print_fields(*machine.items())
        print()
        print_table(
            ("RESULT", "CHECK", "DETAIL"), [(f.result, f.check, f.detail) for f in findings]
        )
    return 1 if any(each.result is Result.FAILED for each in findings) else 0


class Acceptance:
    def __init__(self, account: str, nccl: str | None) -> None:
        self.report = Report(report.describe_software(), [])
        self._account = account
        self._nccl = nccl

    async def run(self, folder: Path) -> None:
        try:
            found = await self._find_free_gpus()
        except Failed as failure:
            self._add("driver", Result.FAILED, str(failure))
            return
        _require_access(self._account)
        folder.chmod(0o755)  # The jobs run in it, and the home inside it is private.
        home, listener = Home(folder / "home"), listen_on_loopback()
        is_root = self._account == "root"
        services = all_services(
            Storage(home),
            listener,
            config=CONFIG,
            hosts=None,
            accounts=AccountMode.OWNERS_AND_ROOT if is_root else AccountMode.OWNERS,
            is_pretend=False,
        )
        note("Starting a cluster of this machine. The checks take about a minute.")
        try:
            async with services as token, AsyncClient(listener.url, token) as client:
                await self._run_checks(Jobs(client, folder, self._account), found)
        finally:
            Lingering(home.agent_state / LINGERING).disable_for_accounts_idle_for(0)

    async def _find_free_gpus(self) -> Accelerators:
        try:
            self.report.machine.update(await _ask_driver(report.describe_driver))
        except pynvml.NVMLError as error:
            raise Failed(f"NVIDIA's driver does not load: {error}") from None
        if not (found := await _ask_driver(find_nvidia)).gpus:
            raise Failed("it has no whole GPU. MIG slices are not tried")
        readings = await _ask_driver(lambda: NvmlProbe().read(()))
        if busy := [str(gpu) for gpu, reading in enumerate(readings) if looks_busy(reading)]:
            raise TenureError(
                f"GPU {' '.join(busy)} is in use, and the checks would disturb that. Drain this "
                "host, or end what `nvidia-smi` shows, and try again."
            )
        return found

    async def _run_checks(self, jobs: Jobs, found: Accelerators) -> None:
        self.report.machine["isolation"] = (await jobs.host()).isolation
        self.report.machine["run by"] = "an ordinary account" if os.geteuid() else "root"
        obstacle = ""
        for name, check in Checks(jobs, found, self._nccl).in_order().items():
            if obstacle:
                self._add(name, Result.NOT_TRIED, obstacle)
                continue
            note(f"Checking: {name}")
            try:
                self._add(name, Result.PASSED, await check())
            except NotTried as lack:
                self._add(name, Result.NOT_TRIED, str(lack))
            except (Failed, TenureError) as failure:
                self._add(name, Result.FAILED, str(failure))
                if name in PREREQUISITES:
                    obstacle = f"the check of {name} failed"
            finally:
                with suppress(Failed, TenureError):  # A run also ends when its folder is removed.
                    await jobs.clear()

    def _add(self, check: str, result: Result, detail: str) -> None:
        detail = report.anonymous(detail, machine_name(), (self._account, own_account()))
        self.report.findings.append(Finding(check, result, detail))


async def _ask_driver(question: Callable[[], T]) -> T:
    try:
        return await BlockingCaller().call(question, DRIVER_TIMEOUT_SECONDS)
    except TimeoutError:
        raise Failed(f"NVIDIA's driver did not answer in {DRIVER_TIMEOUT_SECONDS:g}s") from None


def _account(given: str | None) -> str:
    """A root agent runs no job as root, so by default neither do the checks."""
    if given == own_account() or (given is None and os.geteuid()):
        return own_account()
    if os.geteuid():
        raise BadInput(f"only root can run jobs as {given}. Leave --account out, or use sudo.")
    try:
        return account_of(given or "nobody").pw_name
    except CannotStart:
        raise BadInput(f"there is no account {given or 'nobody'}. Give --account one.") from None


def _require_access(name: str) -> None:
    if name == own_account():
        return
    account = account_of(name)
    groups = os.getgrouplist(name, account.pw_gid)
    argv = ["test", "-x", sys.executable, "-a", "-r", cuda_job.__file__]
    if subprocess.call(argv, user=account.pw_uid, group=account.pw_gid, extra_groups=groups):
        raise BadInput(
            f"the account {name} cannot run Tenure from {os.path.realpath(sys.executable)}, as "
            "every user must under a root agent. Install Python and Tenure where all can read "
            "them, or check only root's own jobs with --account root."
        )


def _nccl_library(given: Path | None) -> str | None:
    if given is not None:
        if not given.is_file():
            raise BadInput(f"there is no file {given}. Give --nccl the path of libnccl.so.2.")
        return str(given.absolute())
    of_pytorch = (Path(each, "nvidia/nccl/lib/libnccl.so.2") for each in sys.path)
    return ctypes.util.find_library("nccl") or next(map(str, filter(Path.exists, of_pytorch)), None)
