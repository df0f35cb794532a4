"""The agent's process: one `HostAgent` for this machine, or one for each of many pretend hosts.

They all share one link to the control plane, one launcher and one state folder.
"""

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
    pretend_host,
)
from tenure.services.agent.exec.tunnel import ExecTunnel
from tenure.services.agent.former_hosts import retire_former_host
from tenure.services.agent.host import HostAgent
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.host_token import HostToken
from tenure.services.agent.links.link import ControlLink, unwrap_task_error
from tenure.services.agent.links.log_link import LogLink
from tenure.services.agent.linux.cgroups import find_cgroups
from tenure.services.agent.linux.systemd import Lingering
from tenure.services.agent.runs.handles import LauncherHandle
from tenure.services.agent.runs.run import AgentContext
from tenure.services.agent.runs.suspend_trial import Trial
from tenure.services.agent.runs.suspending import SuspendSupport
from tenure.services.agent.state_folder import (
    LAUNCHER_LOG,
    LINGERING,
    host_names,
    lock_state_folder,
)
from tenure.services.agent.usage.meter import looks_busy
from tenure.services.agent.usage.probe import NvmlProbe, ProbeReader
from tenure.streams.log import Log


async def run_agents(
    hosts: Sequence[HostSpec] | None,
    *,
    url: str,
    token: str | HostToken,
    folder: Path,
    ca_file: Path | None = None,
    log: Log | None = None,
    joined: asyncio.Event | None = None,
    accounts: AccountMode = AccountMode.SHARED,
    machine: LocalMachine | None = None,
    connect: Callable[[str, str | HostToken, Path | None], ApiLink] = ApiLink,
) -> None:
    """Serves these hosts, or this machine if `hosts` is None. Cancelling it leaves jobs running.

    With a `machine`, the one host given is that real machine; without one, the hosts are pretend.
    With a `log`, decisions come from it and reports go to it. `joined` is set once all have joined.
    """
    api = connect(url, token, ca_file)
    try:
        if hosts is None:
            declared = HostSpec(machine_name(), 0, 0)
            spec, machine = await discover_machine(declared, url, find_cgroups())
            hosts = [spec]
        specs = hosts if machine else [pretend_host(host) for host in hosts]
        link = api if log is None else LogLink(log, api)
        joined = joined or asyncio.Event()
        await serve(specs, link, folder.absolute(), joined, accounts, machine, api)
    finally:
        await api.close()


async def serve(
    hosts: Sequence[HostSpec],
    link: ControlLink,
    folder: Path,
    joined: asyncio.Event,
    accounts: AccountMode,
    machine: LocalMachine | None = None,
    api: ApiLink | None = None,
) -> None:
    """Runs the hosts' agents on an open link. `api` carries `tenure exec`, and may be that link."""
    for host in hosts:
        if fault := find_host_name_fault(host.name):
            raise BadInput(fault)
    _raise_locked_memory_limit()
    io, launcher = IoThreads(), LauncherHandle(folder / LAUNCHER_LOG)
    lingering = Lingering(folder / LINGERING)
    is_real, machine = machine is not None, machine or LocalMachine()
    suspending = SuspendSupport(folder)
    context = AgentContext(link, io, launcher, accounts, is_real, machine, lingering, suspending)
    agents = {host.name: HostAgent(accounts.declared_in(host), folder, context) for host in hosts}
    with ExitStack() as stack:
        stack.enter_context(lock_state_folder(folder))
        for agent in agents.values():
            stack.callback(agent.close)
        stack.callback(launcher.close)
        stack.callback(io.close)  # This runs first: its threads use what the others close.
        await io.run(_open, list(agents.values()), launcher, folder)
        if hosts:
            account = "nobody" if accounts.refuses_root else None
            trial = Trial(folder / "trial", launcher, io, machine, account, busy_gpus)
            suspending.ability = await trial.run(hosts[0])
        with unwrap_task_error():
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(lingering.run())
                tasks.create_task(
                    suspending.run(link, {name: a.wake for name, a in agents.items()})
                )
                for agent in agents.values():
                    tasks.create_task(agent.run())
                    if api is not None:
                        tasks.create_task(ExecTunnel(agent, api).run())
                if api is not None:
                    tasks.create_task(api.watch_credentials())
                if api is not None and api is not link:
                    tasks.create_task(api.watch_refusals(hosts[0].name))
                tasks.create_task(link.follow({name: a.assign for name, a in agents.items()}))
                for agent in agents.values():
                    await agent.joined.wait()
                joined.set()
                for name in await io.run(host_names, folder) - agents.keys():
                    tasks.create_task(retire_former_host(name, folder, context))
                await asyncio.Future()


async def busy_gpus(host: HostSpec) -> set[int]:
    readings = await ProbeReader(NvmlProbe()).read(host.gpus)
    return {gpu for gpu, reading in enumerate(readings) if looks_busy(reading)}


def _open(agents: Sequence[HostAgent], launcher: LauncherHandle, folder: Path) -> None:
    try:
        for agent in agents:
            agent.open()
        launcher.start()
    except OSError as error:
        raise Unavailable(
            f"cannot start the agent in {folder}: {error}. "
            "Check that this user owns all of that folder, and that its disk has free space."
        ) from error


def _raise_locked_memory_limit() -> None:
    """Jobs inherit this limit, and RDMA pins far more memory than the default of 8 MiB."""
    try:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)
    except (ValueError, OSError):  # Raising the hard limit needs CAP_SYS_RESOURCE.
        _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))
