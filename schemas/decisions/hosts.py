"""Decisions about a host: its coming and going, its drains and its repairs."""

from tenure.schemas.frozen import Tagged
from tenure.schemas.hosts import Cause, Condition, HostSpec
from tenure.schemas.units import Millis


class AddHost(Tagged, frozen=True):
    """A host is new, changed or back."""

    host: HostSpec
    reason: str


class LoseHost(Tagged, frozen=True):
    """A host takes no runs until it joins again."""

    host: str
    reason: str


class RemoveHost(Tagged, frozen=True):
    """An empty host is no longer part of the cluster."""

    host: str
    reason: str


class Drain(Tagged, frozen=True):
    """A host takes no new run, and loses each run as its protection ends.

    One that is reclaimed loses them at once, and is gone by `until`. One that is suspect
    loses none, and is judged at `until`.
    """

    host: str
    reason: str
    cause: Cause = Cause.OPERATOR
    until: Millis | None = None


class Undrain(Tagged, frozen=True):
    """One cause for draining a host is over, or its planned maintenance is called off."""

    host: str
    reason: str
    cause: Cause = Cause.OPERATOR


class NoteHealth(Tagged, frozen=True):
    """A host's condition has changed. A dead one takes no runs.

    The finding is `ignored` if it comes from checks that fail on nearly all hosts.
    """

    host: str
    condition: Condition
    reason: str
    site_checks: tuple[int, ...] = ()
    ignored: bool = False


class NoteLaunches(Tagged, frozen=True):
    """These are the jobs that a host has failed to launch since it last launched one."""

    host: str
    failed: tuple[str, ...]
    reason: str
    cleared: bool = False  # It has launched one, or the jobs have proved to be at fault.


class Repair(Tagged, frozen=True):
    """An empty host is to run this command, then its checks, and to have answered by `until`."""

    host: str
    number: int
    command: str
    until: Millis
    reason: str


class EndRepair(Tagged, frozen=True):
    """A repair is over, and left the host in this condition."""

    host: str
    condition: Condition
    reason: str


class Condemn(Tagged, frozen=True):
    """A host is broken: nothing more is tried until an operator gives it back."""

    host: str
    reason: str


class AvoidGpus(Tagged, frozen=True):
    """These GPUs of a host, and no others, are given to no new run."""

    host: str
    gpus: tuple[int, ...]
    reason: str


class PlanMaintenance(Tagged, frozen=True):
    """A host takes only runs that can be gone by `empty_by`, and is drained from then on."""

    host: str
    empty_by: Millis
    until: Millis | None
    reason: str


class LoseRun(Tagged, frozen=True):
    """A run is given up for lost on this host, where it may still be executing."""

    host: str
    job: int
    run: int
    reason: str


class ConfirmGone(Tagged, frozen=True):
    """The host has said that nothing is left of a run that was lost there."""

    host: str
    job: int
    run: int
    reason: str


AboutHealth = NoteHealth | NoteLaunches | Repair | EndRepair | Condemn | AvoidGpus | PlanMaintenance
AboutHost = AddHost | LoseHost | RemoveHost | Drain | Undrain | LoseRun | ConfirmGone | AboutHealth


def host_of(decision: AboutHost) -> str:
    return decision.host.name if isinstance(decision, AddHost) else decision.host
