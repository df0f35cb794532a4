"""The link between agents and the control plane, and its faults."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from tenure.schemas.assignment import Assignment, Launch
from tenure.schemas.errors import TenureError, Unavailable, first_error
from tenure.schemas.events import AgentReport, HostJoined
from tenure.schemas.http.output import OutputUpload
from tenure.schemas.usage import UsageSampled

Listener = Callable[[Assignment], None]

logger = logging.getLogger(__name__)


class Rejected(TenureError):
    """The control plane will not do this. `may_pass` if it may only be behind the journal."""

    def __init__(self, message: str, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class ControlLink(Protocol):
    """Serves any number of hosts. A call that raises `Unavailable` may be repeated."""

    async def follow(self, listeners: Mapping[str, Listener]) -> None:
        """Give each host its assignment, and every change to it, through any outage."""

    async def fresh_assignment(self, host: str) -> Assignment:
        """As of the journal's end, at some moment after this call began."""

    async def join(self, offer: HostJoined) -> None: ...

    async def heartbeat(self, host: str) -> None: ...

    async def report(self, report: AgentReport) -> None: ...

    async def sample(self, sample: UsageSampled) -> None: ...

    async def launch_details(self, host: str, job: int) -> Launch: ...

    async def ship(self, job: int, upload: OutputUpload) -> None: ...


class OutageLog:
    """Tells of an outage as it starts and as it ends, however many calls meet it."""

    def __init__(self, service: str) -> None:
        self._service = service
        self._down = False
        self.refusal = ""  # why it will not serve this agent's release, until it does

    def refused(self, refusal: str) -> Unavailable:
        """It passes for an outage, so no run is given up, and an upgrade of either side ends it."""
        if refusal != self.refusal:  # It must be told even in the middle of an outage.
            self._down, self.refusal = False, refusal
        return self.failed(refusal)

    def failed(self, cause: object) -> Unavailable:
        message = f"cannot use {self._service}: {str(cause).rstrip('.')}."
        if not self._down:
            logger.warning("%s Running jobs go on, and the agent keeps trying.", message)
        self._down = True
        return Unavailable(message)

    def worked(self) -> None:
        if self._down:
            logger.warning("%s answers again", self._service)
        self._down, self.refusal = False, ""


@contextmanager
def unwrap_task_error() -> Iterator[None]:
    """Let a task's `TenureError` out of its task groups as itself. A bug stays in its group."""
    try:
        yield
    except ExceptionGroup as group:
        if group.split(TenureError)[1] is not None:
            raise
        fault = first_error(group)
        raise fault from fault.__cause__
