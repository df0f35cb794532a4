"""Decisions about one run of a job, from its placing to its end."""

from tenure.schemas import causes as c
from tenure.schemas.decisions.base import Explained
from tenure.schemas.jobs import Ending, Member, Milestones, Outcome, Rendezvous, SuspendedImage
from tenure.schemas.quiet import Quiet
from tenure.schemas.units import Millis


class Place(Explained, frozen=True):
    """A run starts on all of its members at once. Their order gives their ranks.

    `lost_on` are the hosts on which an earlier run of the job may still be executing. That run
    may believe itself in contact, and so not look for a marker, for up to `fence_delay`.
    """

    job: int
    run: int
    members: tuple[Member, ...]
    min_runtime: Millis
    grace: Millis
    why: c.StartCause
    lease_term: Millis | None = None
    rendezvous: Rendezvous | None = None
    lost_on: tuple[str, ...] = ()
    fence_delay: Millis = 0
    # With more than 0, the run may be suspended when it is preempted. The dump has this long, and
    # if it fails, the stop signal and the whole grace follow.
    dump_time: Millis = 0
    always_suspends: bool = False  # even if the run turns out to use a `CheckpointTimer`
    image: SuspendedImage | None = None  # to restore, in place of starting the command
    # Such runs use up the share within which a budget's starved jobs may preempt.
    is_starved_or_wide: bool = False


class Extend(Explained, frozen=True):
    """A running job gets a longer minimum runtime or time limit, and its later runs keep both.

    Both count from the run's start. `asked_min_runtime` is null if the owner has named none.
    Its later runs go only to `pools`, which allow that minimum runtime. With none, they stay.
    """

    job: int
    run: int
    min_runtime: Millis
    time_limit: Millis | None
    why: c.Requested | c.Text
    asked_min_runtime: Millis | None = None
    pools: tuple[str, ...] = ()


class Preempt(Explained, frozen=True):
    """An unprotected run is told to stop. `for_job` is the preemptor, if there is one."""

    job: int
    run: int
    hosts: tuple[str, ...]
    for_job: int | None
    why: c.Preempted | c.Text


class Stop(Explained, frozen=True):
    """A run is told to stop, protected or not, and is to end with this outcome."""

    job: int
    run: int
    hosts: tuple[str, ...]
    outcome: Outcome
    why: c.JobCause


class Leave(Explained, frozen=True):
    """A gang's run has ended on one host. Its GPUs stay held until it has ended on all."""

    job: int
    run: int
    host: str
    ending: Ending
    exit_code: int | None
    why: c.Exited | c.OnHost | c.Text


class EndRun(Explained, frozen=True):
    """A run is over and its GPUs are free. A requeue, defer, hold or finish follows at once.

    The exit code, and any fault, are those of `host`.
    """

    job: int
    run: int
    outcome: Outcome
    exit_code: int | None
    why: c.JobCause
    host: str = ""
    work_lost: Millis = 0  # how much running time is thrown away, as nothing saved it
    saved: bool = False  # The run has shown that the job saves its own work.
    image: SuspendedImage | None = None  # for the next run to restore
    spared_for: Millis = 0  # If given, how long the job's later runs are spared.
    restore_failed: bool = False  # It could not be restored, or failed after that.

    @property
    def is_failure(self) -> bool:
        """Whether it costs the job a retry."""
        has_failed = self.outcome is Outcome.FINISHED and self.exit_code != 0
        return has_failed or self.outcome is Outcome.TIMED_OUT


class NoteIdle(Explained, frozen=True):
    """A run's GPUs on one host are idle, or in use again."""

    job: int
    run: int
    host: str
    idle: bool
    why: c.GpusIdle | c.GpusInUseAgain | c.Text


class NoteQuiet(Explained, frozen=True):
    """One host's signs of a hang have changed. `why` says if that raises or lifts a warning."""

    job: int
    run: int
    host: str
    quiet: Quiet
    why: c.QuietCause | c.Text


class NoteMilestones(Explained, frozen=True):
    """On one host, a run's endpoints have begun to listen, or its leader has succeeded."""

    job: int
    run: int
    host: str
    milestones: Milestones
    why: c.Listening | c.LeaderSucceeded | c.Text


class Demote(Explained, frozen=True):
    """An unprotected run is idle on all its hosts. Until it works again, it is preempted first."""

    job: int
    run: int
    why: c.GpusIdle | c.Text


class Blame(Explained, frozen=True):
    """A host fell sick early in this run, or as the run failed, so the job may be the cause."""

    job: int
    run: int
    host: str
    why: c.HostFellSick | c.Text


_Note = NoteIdle | NoteQuiet | NoteMilestones
AboutRun = Place | Extend | Preempt | Stop | Leave | EndRun | _Note | Demote | Blame
