"""Checks that this machine can run jobs: accounts, Python, limits, GPU driver and health commands.

These run only where an agent does, or with --host.
"""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import pynvml

from tenure.schemas.config.health import program_of
from tenure.schemas.http.monitoring import SetUp
from tenure.schemas.system.accounts import account_name
from tenure.schemas.wording import first_few, plural
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.discovery import nvidia
from tenure.services.agent.linux.kernel_files import SYS, read_text
from tenure.services.agent.supervisor.accounts import account_of
from tenure.services.agent.supervisor.start_errors import CannotStart
from tenure.services.cli.commands.doctor.findings import Findings, fault, ok, or_else, warning
from tenure.services.client.home import Home

DRIVER_TIMEOUT_SECONDS = 20
NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"


class AgentProcess(NamedTuple):
    """`command` is `up` or `agent`, and `words` is its whole command line."""

    pid: int
    uid: int
    command: str = "agent"
    words: tuple[str, ...] = ()


def check_host(set_up: SetUp | None, even_without_agent: bool) -> Findings:
    agents = _find_agents(Home.find(), even_without_agent)
    if agents:
        yield from check_driver()
    for agent in agents:
        yield from check_locked_memory(agent)
        yield from check_python(set_up, agent)
        if set_up:
            yield from check_accounts(set_up, agent)
    if agents and set_up:
        yield from check_commands(set_up)


def _find_agents(home: Home, or_this_process: bool) -> list[AgentProcess]:
    """This home's `tenure up` if it has a local host, else each running `tenure agent`."""
    if not or_this_process and _runs_no_host(home):
        return []
    found = [each for process in psutil.process_iter() if (each := _as_agent(process))]
    if not os.access(home.agent_state, os.F_OK):
        agents = [each for each in found if each.command == "agent"]
        return agents or [AgentProcess(os.getpid(), os.geteuid())] * or_this_process
    own = [each for each in found if str(each.pid) == read_text(home.path / "lock")]
    return own or [AgentProcess(os.getpid(), os.geteuid(), "up")]


def _runs_no_host(home: Home) -> bool:
    """Whether this home's `tenure up` last started with no host of its own."""
    return os.access(home.own_hosts, os.R_OK) and not read_text(home.own_hosts)


def check_python(set_up: SetUp | None, agent: AgentProcess) -> Findings:
    """Shells, ssh and Slurm's scripts run the agent's Python as the job's owner."""
    if agent.uid or "--shared-account" in agent.words:
        return
    names = sorted(_accounts(set_up).values()) if set_up else []
    owner = next((name for name in names if name != "root" and _can_run(name, agent)), None)
    if owner is None and agent.command == "up":
        return  # So far it runs only root's own jobs.
    python = agent.words[0] if agent.words and agent.words[0].startswith("/") else sys.executable
    if not (cause := _why_python_fails(python, owner or "nobody")):
        yield ok("python", "other accounts can run the agent's")
        return
    yield (fault if owner else warning)(
        "python",
        f"other accounts cannot run the agent's Python, {os.path.realpath(python)}, or read its "
        f"packages: {cause}. So shells, ssh and Slurm's scripts fail. Install Python and Tenure "
        "where everyone can read them, such as in /opt/tenure.",
    )


def _why_python_fails(python: str, user: str) -> str:
    """Root tries it as `user`, and any other account as itself."""
    switch: dict[str, Any] = {}
    with suppress(CannotStart):
        if os.geteuid() == 0:
            groups = os.getgrouplist(user, gid := account_of(user).pw_gid)
            switch = {"user": user, "group": gid, "extra_groups": groups}
    command = [python, "-I", "-c", "import msgspec, tenure.services.shell"]
    environment = {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
    try:
        done = subprocess.run(command, cwd="/", env=environment, capture_output=True, **switch)
    except OSError as error:
        return error.strerror or str(error)
    if done.returncode == 0:
        return ""
    return done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it fails"


def _accounts(set_up: SetUp) -> dict[str, str]:
    """Each person's account, by their name."""
    accounts = {name: name for name in set_up.users}
    return accounts | {person.name: person.account or person.name for person in set_up.people}


def check_accounts(set_up: SetUp, agent: AgentProcess) -> Findings:
    accounts = _accounts(set_up)
    refused = sorted(name for name, account in accounts.items() if not _can_run(account, agent))
    if "--shared-account" in agent.words:
        if len(accounts) > 1:
            yield warning(
                "accounts",
                f"the jobs of {len(accounts):,} people run here by --shared-account, and can read "
                "each other's files. Unless they trust each other, run as root without it.",
            )
    elif not refused:
        yield ok("accounts", "everyone has an account here")
    elif agent.uid:
        yield warning(
            "accounts",
            f"no job of {first_few(refused)} can start here, since `tenure {agent.command}` is "
            "not root. Start it as root or, if all trust each other, with --shared-account.",
        )
    else:
        yield fault(
            "accounts",
            f"no job of {first_few(refused)} can start here: their account is missing or root. "
            "Create it, or name another with `tenure people`.",
        )


def check_locked_memory(agent: AgentProcess, sys: Path = SYS) -> Findings:
    """An agent raises its limit as far as it may, and its jobs inherit that."""
    limits = read_text(Path(f"/proc/{agent.pid}/limits"))
    if not (found := re.search(r"Max locked memory +\S+ +(\d+)", limits)):
        yield ok("locked memory", "jobs can lock any amount")
        return
    problem = (
        f"jobs can lock only {int(found[1]) // 1024:,} KiB, which is too little for RDMA, "
        "and the agent cannot raise that limit"
    )
    if agent.uid == 0 or any(sys.glob("class/infiniband/*")):
        remedy = "Start it under `ulimit -l unlimited`, or with LimitMEMLOCK=infinity in its unit."
        yield warning("locked memory", f"{problem}. {remedy}")
    else:
        yield ok("locked memory", f"{problem}, but there is no RDMA device here")


def _as_agent(process: psutil.Process) -> AgentProcess | None:
    with suppress(psutil.Error):
        words = tuple(process.cmdline())
        for program, command in pairwise(words[:3]):
            if Path(program).name == "tenure" and command in ("up", "agent"):
                return AgentProcess(process.pid, process.uids().effective, command, words)
    return None


def _can_run(account: str, agent: AgentProcess) -> bool:
    if agent.uid or (agent.command, account) == ("up", "root"):
        return account == account_name(agent.uid)
    with suppress(CannotStart):
        return bool(account_of(account))
    return False


def check_driver(sys: Path = SYS) -> Findings:
    remedy = "Install NVIDIA's driver, or reboot after an upgrade, until `nvidia-smi` works."
    try:
        gpus = asyncio.run(BlockingCaller().call(_count_gpus, DRIVER_TIMEOUT_SECONDS))
    except TimeoutError:
        yield fault("driver", "NVIDIA's driver does not answer. Reboot this machine.")
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and not _has_nvidia_card(sys):
            yield ok("driver", "there is no NVIDIA GPU here")
        else:
            yield fault("driver", f"NVIDIA's driver does not load: {error}. {remedy}")
    else:
        yield ok("driver", f"NVIDIA's driver has {plural(gpus, 'GPU')}")


def check_commands(set_up: SetUp) -> Findings:
    """Check that the programs of the site's checks and repairs exist, without running them."""
    checks = {
        "check": set_up.checks,
        "idle check": set_up.idle_checks,
        "pair check": set_up.pair_checks,
    }
    missing = (
        fault(
            "commands",
            f"{kind} {number} starts with {program!r}, which is not found here or cannot be run. "
            "Install it, or give its full path in [health].",
        )
        for kind, commands in (*checks.items(), ("repair", set_up.repairs))
        for number, command in enumerate(commands, 1)
        if (program := program_of(command)) and not _is_found(program)
    )
    count = sum(map(len, checks.values()))
    counts = f"{plural(count, 'check')} and {plural(len(set_up.repairs), 'repair')}"
    yield from or_else(missing, ok("commands", f"{counts}, none missing"))


def _count_gpus() -> int:
    with nvidia.nvml_session():
        return int(pynvml.nvmlDeviceGetCount())


def _has_nvidia_card(sys: Path) -> bool:
    return any(
        read_text(device / "vendor").startswith(NVIDIA_VENDOR)
        and read_text(device / "class").startswith(DISPLAY_CLASS)
        for device in sys.glob("bus/pci/devices/*")
    )


def _is_found(program: str) -> bool:
    if "/" in program:
        return Path(program).is_file() and os.access(program, os.X_OK)
    lookup = ["/bin/sh", "-c", 'command -v -- "$0"', program]  # This finds shell builtins too.
    return subprocess.run(lookup, capture_output=True, check=False).returncode == 0
