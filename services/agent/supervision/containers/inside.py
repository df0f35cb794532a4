"""Finds a container's processes from the host. They need not descend from the runtime's command."""

from collections.abc import Iterable

from tenure.services.agent.supervision import process_tree
from tenure.services.agent.supervision.containers.container import MARK_VARIABLE
from tenure.services.agent.supervision.process_tree import Process

INITS = {"docker-init", "podman-init", "catatonit", "tini", "init"}


def main_of(name: str, of_the_run: Iterable[int]) -> Process | None:
    """The job's command, once it runs. Anyone can read the name, so that alone proves nothing."""
    pids = set(process_tree.carrying(MARK_VARIABLE, name)).intersection(of_the_run)
    inside = filter(None, map(process_tree.inspect, pids))
    commands = {process.pid: process for process in inside if process.name not in INITS}
    tops = (process for process in commands.values() if process.parent not in commands)
    return min(tops, key=lambda process: (process.start, process.pid), default=None)
