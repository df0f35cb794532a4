"""Decisions about a host: joining and leaving, drains, health and repairs."""

from enum import StrEnum

from tenure.schemas import causes as c
from tenure.schemas.decisions.base import Explained
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Cause, Condition, HostSpec, Pairing
from tenure.schemas.units import Millis


class AddHost(Explained, frozen=True):
    """A host is new, changed or back."""

    host: HostSpec
    why: c.Joined | c.Text


class LoseHost(Explained, frozen=True):
    """A host takes no runs until it joins again."""

    host: str
    why: c.HostCause


class RemoveHost(Explained, frozen=True):
    """An empty host is no longer part of the cluster."""

    host: str
    why: c.HostCause


class Drain(Explained, frozen=True):
    """A host takes no new run, and each of its runs is preempted as its protection ends.

    A host may be drained for several causes at once. A reclaimed one loses its runs at once, and
    is gone by `until`. A suspect one keeps its runs, and is judged at `until`.
    """

    host: str
    why: c.HostCause
    cause: Cause = Cause.OPERATOR
    until: Millis | None = None


class Undrain(Explained, frozen=True):
    """One cause for draining a host is over, or its planned maintenance is called off."""

    host: str
    why: c.HostCause
    cause: Cause = Cause.OPERATOR


class NoteHealth(Explained, frozen=True):
    """A host's condition has changed. A dead one takes no runs.

    The finding is `ignored` if it comes from checks that fail on nearly all hosts.
    """

    host: str
    condition: Condition
    why: c.HostFault
    site_checks: tuple[int, ...] = ()
    ignored: bool = False


class EvidenceKind(StrEnum):
    """What a failed launch counts as. A host counts each job, submission or owner only once."""

    JOB = "job"
    SUBMISSION = "submission"  # any tasks of one array, or a job by itself
    OWNER = "owner"  # any jobs of one user that also fail on other hosts
    OWNER_AT_FAULT = "owner_at_fault"  # any jobs of one user that likely caused their own failure


class LaunchEvidence(Frozen, frozen=True):
    """A failed launch that counts against a host. `subject` is a job's id or a user's name."""

    kind: EvidenceKind
    subject: str


class NoteLaunches(Explained, frozen=True):
    """These failed launches count against a host. They are those since it last launched a job."""

    host: str
    failed: tuple[LaunchEvidence, ...]
    why: c.HostCause
    cleared: bool = False  # It has launched one, or the jobs have proved to be at fault.


class Repair(Explained, frozen=True):
    """An empty host is to run this command, then its checks, and to have answered by `until`."""

    host: str
    number: int
    command: str
    until: Millis
    why: c.NextRepair | c.Text


class EndRepair(Explained, frozen=True):
    """A repair is over, and left the host in this condition."""

    host: str
    condition: Condition
    why: c.HostFault


class BeginCheck(Explained, frozen=True):
    """An empty host is to run an idle check, and to have answered by `until`.

    `number` counts all that it was ever told to run. Each host of a pair gets one of these.
    """

    host: str
    number: int
    check: str
    command: str
    until: Millis
    why: c.CheckBegun | c.Text
    pairing: Pairing | None = None


class CheckOutcome(StrEnum):
    PASSED = "passed"
    PART_PASSED = "part_passed"  # The other host of the pair has yet to answer.
    FAILED = "failed"  # Other hosts have yet to show whose fault that is.
    AT_FAULT = "at_fault"
    IGNORED = "ignored"  # It fails on nearly all hosts.
    SKIPPED = "skipped"  # The host had no partner for it.
    VOID = "void"  # This try says nothing about the host.


class EndCheck(Explained, frozen=True):
    """What has come of a host's idle check. One that `failed` gets another of these later."""

    host: str
    check: str
    outcome: CheckOutcome
    why: c.CheckCause


class NoteFailures(Explained, frozen=True):
    """Different people's jobs keep failing on a host. The count of its failures starts again."""

    host: str
    why: c.JobsKeepFailing | c.Text


class Condemn(Explained, frozen=True):
    """A host is broken: nothing more is tried until an operator gives it back."""

    host: str
    why: c.HostCause


class AvoidGpus(Explained, frozen=True):
    """These GPUs of a host, and no others, are given to no new run."""

    host: str
    gpus: tuple[int, ...]
    why: c.BusyOutsideRuns | c.Text


class PlanMaintenance(Explained, frozen=True):
    """A host takes only runs that can be gone by `empty_by`, and is drained from then on."""

    host: str
    empty_by: Millis
    until: Millis | None
    why: c.Requested | c.Text


class LoseRun(Explained, frozen=True):
    """A run is given up for lost on this host, where it may still be executing."""

    host: str
    job: int
    run: int
    why: c.OnHost | c.Text


class ConfirmGone(Explained, frozen=True):
    """The host has said that nothing is left of a run that was lost there."""

    host: str
    job: int
    run: int
    why: c.LostRunGone | c.Text


AboutHealth = NoteHealth | NoteLaunches | Repair | EndRepair | Condemn | AvoidGpus | PlanMaintenance
AboutChecks = BeginCheck | EndCheck | NoteFailures
_Membership = AddHost | LoseHost | RemoveHost | LoseRun | ConfirmGone
AboutHost = _Membership | Drain | Undrain | AboutHealth | AboutChecks


def host_of(decision: AboutHost) -> str:
    return decision.host.name if isinstance(decision, AddHost) else decision.host
