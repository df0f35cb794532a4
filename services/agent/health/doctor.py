"""Checks a host, and repairs it when told to."""

from collections.abc import Callable
from pathlib import Path

from tenure.schemas.events import AgentReport
from tenure.schemas.hosts import Assignment
from tenure.services.agent.run import Means


class Doctor:
    def __init__(self, host: str, folder: Path, means: Means, changed: Callable[[], None]) -> None:
        pass

    def reports(self, assignment: Assignment) -> list[AgentReport]:
        """Take in an assignment, and give what it does not reflect yet."""
        return []

    async def run(self) -> None:
        pass
