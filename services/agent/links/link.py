"""The interface between agents and the control plane, and how its failures are handled."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from tenure.schemas.assignment import Assignment, ImageId, Launch
from tenure.schemas.errors import TenureError, Unavailable, first_error
from tenure.schemas.events import AgentReport, HostJoined
from tenure.schemas.http.output import OutputUpload
from tenure.schemas.usage import UsageSampled
from tenure.services.agent.links.files_link import FilesLink

Listener = Callable[[Assignment], None]

FILE_SECONDS = 10.0  # the longest wait for a file with a token or certificates

logger = logging.getLogger(__name__)


class Rejected(TenureError):
    """The control plane refuses a call. Unlike `Unavailable`, waiting is not expected to help."""


class TokenRefused(Rejected):
    """The API does not know the token, or it has expired or was revoked."""


class RunNotFound(Rejected):
    """The API knows no such run on this host. It may only be behind the journal."""


class ControlLink(Protocol):
    """Serves any number of hosts. A call that raises `Unavailable` is safe to repeat."""

    async def follow(self, listeners: Mapping[str, Listener]) -> None:
        """Gives each host's listener its assignment and every change to it, through any outage."""

    async def fresh_assignment(self, host: str) -> Assignment:
        """The assignment as of the journal's end, at some moment after this call began."""

    async def join(self, event: HostJoined) -> None: ...

    async def heartbeat(self, host: str) -> None: ...

    async def report(self, report: AgentReport) -> None: ...

    async def sample(self, sample: UsageSampled) -> None: ...

    async def launch_details(self, host: str, job: int) -> Launch: ...

    async def wanted_images(self, host: str, images: list[ImageId]) -> list[ImageId]:
        """Those of the images that a job may yet restore, as of the journal's end."""

    async def upload_output(self, job: int, upload: OutputUpload) -> None: ...

    @property
    def files(self) -> FilesLink: ...


class OutageLog:
    """Logs an outage once as it starts and once as it ends, however many calls fail meanwhile."""

    def __init__(self, service: str) -> None:
        self.refusal = ""  # What a person must mend, until a call succeeds again.
        self._service = service
        self._is_down = False

    def note_failure(self, cause: object) -> Unavailable:
        """Returns the error for the caller to raise."""
        message = f"cannot use {self._service}: {str(cause).rstrip('.')}."
        if not self._is_down:
            logger.warning("%s Running jobs go on, and the agent keeps trying.", message)
        self._is_down = True
        return Unavailable(message)

    def note_refusal(self, message: str) -> Unavailable:
        """For a failure that a person must mend. It counts as an outage, so no run is given up.

        It is logged even during another outage.
        """
        if message != self.refusal:
            self._is_down, self.refusal = False, message
        return self.note_failure(message)

    def note_success(self) -> None:
        if self._is_down:
            logger.warning("%s answers again", self._service)
        self._is_down, self.refusal = False, ""


@contextmanager
def unwrap_task_error() -> Iterator[None]:
    """Raises a task's `TenureError` as itself. Any other error is a bug, and stays in its group."""
    try:
        yield
    except ExceptionGroup as group:
        if group.split(TenureError)[1] is not None:
            raise
        error = first_error(group)
        raise error from error.__cause__
