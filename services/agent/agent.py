"""Runs the agents of this machine, or of many pretend hosts, on one link and one launcher."""

import asyncio
import resource
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.hosts import HostSpec, find_host_name_fault
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.discovery.machine import (
    LocalMachine,
    discover_machine,
    machine_name,
    pretended,
)
from tenure.services.agent.exec.tunnel import ExecTunnel
from tenure.services.agent.former_hosts import retire_former_host
from tenure.services.agent.host import HostAgent
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.link import ControlLink, unwrap_task_error
from tenure.services.agent.links.log_link import LogLink
from tenure.services.agent.linux.cgroups import find_cgroups
from tenure.services.agent.linux.systemd import Lingering
from tenure.services.agent.runs.handles import LauncherHandle
from tenure.services.agent.runs.run import AgentContext
from tenure.services.agent.state_folder import LAUNCHER_LOG, host_names, locked
from tenure.streams.log import Log


async def run_agents(
    hosts: Sequence[HostSpec] | None,
    *,
    url: str,
    token: str,
    folder: Path,
    ca_file: Path | None = None,
    log: Log | None = None,
    joined: asyncio.Event | None = None,
    accounts: AccountMode = AccountMode.SHARED,
    machine: LocalMachine | None = None,
    connect: Callable[[str, str, Path | None], ApiLink] = ApiLink,
) -> None:
    """Serve these hosts, or with None this machine, for ever. Cancelling leaves jobs running.

    With a `log`, commands come from it and reports go to it. `joined` is set once all have joined.
    With a `machine`, the one host given is that one. Without, the hosts are pretend.
    """
    api = connect(url, token, ca_file)
    try:
        if hosts is None:
            spec, machine = await discover_machine(
                HostSpec(machine_name(), 0, 0), url, find_cgroups()
            )
            hosts = [spec]
        specs = hosts if machine else [pretended(host) for host in hosts]
        link = api if log is None else LogLink(log, api)
        await serve(
            specs, link, folder.absolute(), joined or asyncio.Event(), accounts, machine, relay=api
        )
    finally:
        await api.close()


async def serve(
    hosts: Sequence[HostSpec],
    link: ControlLink,
    folder: Path,
    joined: asyncio.Event,
    accounts: AccountMode,
    machine: LocalMachine | None = None,
    relay: ApiLink | None = None,
) -> None:
    for host in hosts:
        if fault := find_host_name_fault(host.name):
            raise BadInput(fault)
    raise_locked_memory()
    launcher = LauncherHandle(folder / LAUNCHER_LOG)
    lingering = Lingering(folder / "lingering")
    is_real, machine = machine is not None, machine or LocalMachine()
    means = AgentContext(
        link, IoThreads(), launcher, accounts, is_real, machine, lingering=lingering
    )
    agents = {host.name: HostAgent(accounts.declared_in(host), folder, means) for host in hosts}
    with ExitStack() as stack:
        stack.enter_context(locked(folder))
        for agent in agents.values():
            stack.callback(agent.close)
        stack.callback(means.launcher.close)
        stack.callback(means.disk.close)  # Its work must end before anything else is closed.
        await means.disk.do(_open, list(agents.values()), means.launcher, folder)
        with unwrap_task_error():
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(lingering.run())
                for agent in agents.values():
                    tasks.create_task(agent.run())
                    if relay is not None:
                        tasks.create_task(ExecTunnel(agent, relay).run())
                if relay is not None and relay is not link:
                    tasks.create_task(relay.ask_whether_served(hosts[0].name))
                tasks.create_task(link.follow({name: a.assign for name, a in agents.items()}))
                for agent in agents.values():
                    await agent.joined.wait()
                joined.set()
                for name in await means.disk.do(host_names, folder) - agents.keys():
                    tasks.create_task(retire_former_host(name, folder, means))
                await asyncio.Future()


def _open(agents: Sequence[HostAgent], launcher: LauncherHandle, folder: Path) -> None:
    try:
        for agent in agents:
            agent.open()
        launcher.warm_up()
    except OSError as error:
        raise Unavailable(
            f"cannot start the agent in {folder}: {error}. "
            "See that this user owns all of that folder, and that its disk has free space."
        ) from error


# MERGED: Lets jobs lock as much memory as the agent may grant. RDMA pins memory, far more than 8 MiB.


def raise_locked_memory() -> None:
    """For this process and all that it starts. Only CAP_SYS_RESOURCE can raise the hard limit."""
    try:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)
    except (ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))
