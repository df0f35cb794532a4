"""The link of the agent inside `tenure up`. It asks for what every job needs with no HTTP."""

from pathlib import Path

from tenure.schemas.api import Launch
from tenure.schemas.errors import BadInput
from tenure.schemas.events import AgentReport
from tenure.schemas.hosts import Assignment
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.link import Rejected
from tenure.services.api.backend import Backend
from tenure.services.api.errors import NotFound
from tenure.services.api.hosts.agents import assignment_after, launch_for
from tenure.streams.events import encode_event
from tenure.streams.topics import Topic


class InnerLink(ApiLink):
    def __init__(self, backend: Backend, url: str, token: str, ca_file: Path | None) -> None:
        super().__init__(url, token, ca_file)
        self._backend = backend

    async def assignment(self, host: str, after: int | None = None, wait: int = 0) -> Assignment:
        return await assignment_after(self._backend, host, after, wait)

    async def report(self, report: AgentReport) -> None:
        await self._backend.asker.tell(Topic.HOSTS, [encode_event(report)])

    async def _launch(self, host: str, job: int) -> Launch:
        try:
            return await launch_for(self._backend, host, job)
        except (NotFound, BadInput) as fault:
            raise Rejected(str(fault), may_pass=isinstance(fault, NotFound)) from fault
