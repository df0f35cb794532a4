"""How the agents on this machine were started, and what that means for the jobs that they run."""

import os
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from tenure.schemas.monitoring import SetUp
from tenure.schemas.own_account import account_name
from tenure.services.agent.linux.kernel_files import SYS, read_text
from tenure.services.agent.supervisor.accounts import account_of
from tenure.services.agent.supervisor.start_errors import CannotStart
from tenure.services.cli.doctor.findings import Findings, fault, ok, some, warning
from tenure.services.client.home import Home


class Agent(NamedTuple):
    """`command` is `up` or `agent`, and `words` is the whole of its command line."""

    pid: int
    uid: int
    command: str = "agent"
    words: tuple[str, ...] = ()


def find_agents(home: Home, or_this_process: bool) -> list[Agent]:
    """Each `tenure agent`, or else this home's `tenure up` if that has a host."""
    found = [each for process in psutil.process_iter() if (each := _as_agent(process))]
    if not os.access(home.agent_state, os.F_OK):
        agents = [each for each in found if each.command == "agent"]
        return agents or [Agent(os.getpid(), os.geteuid())] * or_this_process
    own = [each for each in found if str(each.pid) == read_text(home.path / "lock")]
    return own or [Agent(os.getpid(), os.geteuid(), "up")]


def check_accounts(set_up: SetUp, agent: Agent) -> Findings:
    accounts = {name: name for name in set_up.users}
    accounts |= {person.name: person.account or person.name for person in set_up.people}
    unfit = sorted(name for name, account in accounts.items() if not _can_run(account, agent))
    if "--shared-account" in agent.words:
        if len(accounts) > 1:
            yield warning(
                "accounts",
                f"the jobs of {len(accounts):,} people run here by --shared-account, and can read "
                "each other's files. Unless they trust each other, run as root without it.",
            )
    elif not unfit:
        yield ok("accounts", "everyone has one here")
    elif agent.uid:
        yield warning(
            "accounts",
            f"no job of {some(unfit)} can start here, since `tenure {agent.command}` is not root. "
            "Start it as root or, if all trust each other, with --shared-account.",
        )
    else:
        yield fault(
            "accounts",
            f"no job of {some(unfit)} can start here: their account is missing, or is root. "
            "Create it, or name another with `tenure people`.",
        )


def check_locked_memory(agent: Agent, sys: Path = SYS) -> Findings:
    """An agent raises its limit as far as it may, and its jobs inherit that."""
    limits = read_text(Path(f"/proc/{agent.pid}/limits"))
    if not (found := re.search(r"Max locked memory +\S+ +(\d+)", limits)):
        yield ok("locked memory", "jobs can lock any amount")
        return
    lack = (
        f"jobs can lock only {int(found[1]) // 1024:,} KiB, which is too little for RDMA, "
        "and the agent cannot raise that limit"
    )
    if agent.uid == 0 or any(sys.glob("class/infiniband/*")):
        remedy = "Start it under `ulimit -l unlimited`, or with LimitMEMLOCK=infinity in its unit."
        yield warning("locked memory", f"{lack}. {remedy}")
    else:
        yield ok("locked memory", f"{lack}, but there is no RDMA device here")


def _as_agent(process: psutil.Process) -> Agent | None:
    with suppress(psutil.Error):
        words = tuple(process.cmdline())
        for program, command in pairwise(words[:3]):
            if Path(program).name == "tenure" and command in ("up", "agent"):
                return Agent(process.pid, process.uids().effective, command, words)
    return None


def _can_run(account: str, agent: Agent) -> bool:
    if agent.uid or (agent.command, account) == ("up", "root"):
        return account == account_name(agent.uid)
    with suppress(CannotStart):
        return bool(account_of(account))
    return False
