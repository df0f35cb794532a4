"""Ends the runs of a host that this state folder served before, as after a change of name.

The change may be a mistake that is soon undone, so they live for as long as they are assigned.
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
from tenure.services.agent.state_folder import LAUNCHER_LOG, HostFolder, host_names, locked
from tenure.services.agent.supervisor.control import Control


async def retire_former_host(host: str, state_folder: Path, means: AgentContext) -> None:
    processes = await means.disk.do(_adopt, HostFolder(state_folder, host), means.disk)

    def kill_all_but(assigned: set[RunId]) -> None:
        for id in processes.keys() - assigned:
            processes[id].tell(Control.KILL)

    def listen(assignment: Assignment) -> None:
        kill_all_but({RunId(run.job, run.run) for run in assignment.runs})

    try:
        if processes:
            await means.link.follow({host: listen})
    except Rejected:  # This agent's token is for the new name, and the GPUs are now that host's.
        kill_all_but(set())
    finally:
        for process in processes.values():
            process.close()


async def kill_runs(host: str, state_folder: Path) -> None:
    """For a host that is gone for good, and whose agent has ended."""
    with closing(IoThreads()) as disk:
        for process in (await disk.do(_adopt, HostFolder(state_folder, host), disk)).values():
            process.tell(Control.KILL)
            await process.wait()


async def kill_runs_left_behind(cluster: str, held_hosts: Container[str], own: Path) -> None:
    """End this cluster's runs in other state folders that no agent holds, as in a former home.

    Those of `held_hosts` are spared, since the scheduler still counts on them.
    """
    for folder in _folders_of_supervisors() - {own.resolve()}:
        with suppress(TenureError, OSError), locked(folder):
            for host in host_names(folder):
                if host not in held_hosts and HostFolder(folder, host).open()[1].cluster == cluster:
                    await kill_runs(host, folder)


def _folders_of_supervisors() -> set[Path]:
    """A supervisor's errors go to a file in its state folder. Only this account's are taken."""
    folders = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (errors := (process / "fd" / "2").readlink()).name == LAUNCHER_LOG:
                folder = errors.parent.stat()
                if folder.st_uid == os.geteuid() and not folder.st_mode & stat.S_IWOTH:
                    folders.add(errors.parent)
    return folders


def _adopt(folder: HostFolder, disk: IoThreads) -> dict[RunId, SupervisorHandle]:
    processes = {id: SupervisorHandle(folder.folder_of(id), disk) for id in folder.runs()}
    for process in processes.values():
        with suppress(OSError):
            process.adopt()
    return {id: process for id, process in processes.items() if process.is_supervised}
