"""Finds a container's processes from the host. They need not descend from the runtime's command."""

from tenure.services.agent.supervision import process_tree
from tenure.services.agent.supervision.containers.container import MARK_VARIABLE
from tenure.services.agent.supervision.process_tree import Process
from tenure.services.agent.supervision.run_folder import TAG_VARIABLE

INITS = {"docker-init", "podman-init", "catatonit", "tini", "init"}


def main_of(name: str, tag: str) -> Process | None:
    """The job's command, once it runs. Anyone can read the name, so the tag must match too."""
    pids = {*process_tree.carrying(MARK_VARIABLE, name)} & {
        *process_tree.carrying(TAG_VARIABLE, tag)
    }
    inside = filter(None, map(process_tree.inspect, pids))
    commands = {process.pid: process for process in inside if process.name not in INITS}
    tops = (process for process in commands.values() if process.parent not in commands)
    return min(tops, key=lambda process: (process.start, process.pid), default=None)
