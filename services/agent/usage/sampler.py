"""Samples a host's runs, and notices those that are idle."""

from collections.abc import Callable, Mapping

from tenure.schemas.events import AgentReport
from tenure.schemas.hosts import Assignment
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.run import Means, Run


class Sampler:
    def __init__(
        self, host: str, runs: Mapping[RunId, Run], means: Means, changed: Callable[[], None]
    ) -> None:
        pass

    def reports(self, assignment: Assignment) -> list[AgentReport]:
        """Take in an assignment, and give what it does not reflect yet."""
        return []

    async def run(self) -> None:
        pass
