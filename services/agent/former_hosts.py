"""Kills runs that no agent looks after: those of a renamed or returned host, or a replaced home.

Supervisors outlive their agent, so such runs would otherwise keep their GPUs for ever.
"""

import os
import stat
from collections.abc import Container
from contextlib import closing, suppress
from pathlib import Path

from tenure.schemas.assignment import Assignment
from tenure.schemas.errors import TenureError
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.links.link import Rejected
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.runs.handles import SupervisorHandle
from tenure.services.agent.runs.run import AgentContext
from tenure.services.agent.state_folder import (
    LAUNCHER_LOG,
    HostFolder,
    host_names,
    lock_state_folder,
)
from tenure.services.agent.supervisor.control import Control


async def retire_former_host(host: str, state_folder: Path, context: AgentContext) -> None:
    """Kills the runs of a name that this state folder served before, as they become unassigned.

    They are not killed at once, since the change of name may be a mistake that is soon undone.
    """
    supervisors = await context.io.run(_adopt, HostFolder(state_folder, host), context.io)

    def kill_all_but(assigned: set[RunId]) -> None:
        for id in supervisors.keys() - assigned:
            supervisors[id].send(Control.KILL)

    def on_assignment(assignment: Assignment) -> None:
        kill_all_but(set(map(RunId.of, assignment.runs)))

    try:
        if supervisors:
            await context.link.follow({host: on_assignment})
    except Rejected:  # The token is for the new name alone, so the GPUs belong to that host.
        kill_all_but(set())
    finally:
        for supervisor in supervisors.values():
            supervisor.close()


async def kill_runs(host: str, state_folder: Path) -> None:
    """Kills every run of a host that is gone for good, and whose agent has exited."""
    with closing(IoThreads()) as io:
        for supervisor in (await io.run(_adopt, HostFolder(state_folder, host), io)).values():
            supervisor.send(Control.KILL)
            await supervisor.wait()


async def kill_runs_left_behind(cluster: str, held_hosts: Container[str], own: Path) -> None:
    """Kills this cluster's runs in any state folder, other than `own`, that no agent has locked.

    The runs of `held_hosts` are spared, since the scheduler still counts on them.
    """
    for folder in _state_folders_in_use() - {own.resolve()}:
        with suppress(TenureError, OSError), lock_state_folder(folder):
            for host in host_names(folder):
                if host not in held_hosts and HostFolder(folder, host).open()[1].cluster == cluster:
                    await kill_runs(host, folder)


def _state_folders_in_use() -> set[Path]:
    """Finds this account's state folders by their supervisors, whose stderr is a file in one."""
    folders = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (stderr := (process / "fd" / "2").readlink()).name == LAUNCHER_LOG:
                folder = stderr.parent.stat()
                if folder.st_uid == os.geteuid() and not folder.st_mode & stat.S_IWOTH:
                    folders.add(stderr.parent)
    return folders


def _adopt(folder: HostFolder, io: IoThreads) -> dict[RunId, SupervisorHandle]:
    handles = {id: SupervisorHandle(folder.folder_of(id), io) for id in folder.runs()}
    for handle in handles.values():
        with suppress(OSError):
            handle.adopt()
    return {id: handle for id, handle in handles.items() if handle.is_connected}
