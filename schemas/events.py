"""Events: what the world tells the scheduler. An event changes nothing until it is answered."""

from tenure.schemas.config import Config
from tenure.schemas.frozen import Tagged
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending, JobRequest


class JobSubmitted(Tagged, frozen=True):
    """A user asks for a job. The same user, key and request again give no second job."""

    request: JobRequest


class CancelRequested(Tagged, frozen=True):
    """Someone asks to end a job, whether it waits or runs."""

    job: int
    by: str


class ConfigChanged(Tagged, frozen=True):
    """Someone replaces the budget tree and the policy."""

    config: Config
    by: str


class DrainRequested(Tagged, frozen=True):
    """An operator asks to empty a host as its runs' protection ends."""

    host: str
    by: str
    reason: str = ""


class UndrainRequested(Tagged, frozen=True):
    """An operator gives a host back."""

    host: str
    by: str


class HostJoined(Tagged, frozen=True):
    """An agent offers its host: for the first time, changed, or after it was lost."""

    host: HostSpec


class HostSilent(Tagged, frozen=True):
    """Nothing has been heard from a host for longer than the policy allows."""

    host: str


class RunExited(Tagged, frozen=True):
    """Nothing of a run is left on a host. Everyone can read `detail`, so it quotes no command."""

    job: int
    run: int
    host: str
    ending: Ending
    exit_code: int | None = None
    detail: str = ""


class Unreadable(Tagged, frozen=True):
    """Stands in the journal for a record that was no event of its topic."""

    size: int
    sha256: str
    fault: str


class Heartbeat(Tagged, frozen=True):
    """An agent is alive. This is not history, and never enters the journal."""

    host: str


JobEvent = JobSubmitted | CancelRequested
AdminEvent = ConfigChanged | DrainRequested | UndrainRequested
HostEvent = HostJoined | HostSilent | RunExited
Event = JobEvent | AdminEvent | HostEvent | Unreadable
UsageEvent = Heartbeat
