"""Events: what the world tells the scheduler. Only the decisions that follow change state."""

from tenure.schemas.config.changes import BudgetChange, Person
from tenure.schemas.config.cluster import Config
from tenure.schemas.frozen import Tagged
from tenure.schemas.hosts import Condition, HostSpec
from tenure.schemas.jobs import After, Ending, JobRequest, Milestones, SuspendedImage
from tenure.schemas.quiet import Quiet
from tenure.schemas.units import Millis
from tenure.schemas.usage import PastUse, Pulse, UsageSampled


class JobSubmitted(Tagged, frozen=True):
    """A user asks for a job. The same user, key and request again give no second job.

    `by` is whose token an API has checked. With none, the user must be one of the cluster's people.
    """

    request: JobRequest
    by: str = ""


class CancelRequested(Tagged, frozen=True):
    """Someone asks to end a job, whether it waits or runs."""

    job: int
    by: str


class HoldRequested(Tagged, frozen=True):
    """Someone keeps a waiting job out of the queue."""

    job: int
    by: str


class ReleaseRequested(Tagged, frozen=True):
    """Someone lets a held job run again."""

    job: int
    by: str


class RequeueRequested(Tagged, frozen=True):
    """Someone asks to stop this run of a job, and to queue the job again."""

    job: int
    run: int
    by: str


class ChangeRequested(Tagged, frozen=True):
    """Someone changes a job. It keeps its owner, command, key and dependencies.

    A running job can only have its minimum runtime and its time limit lengthened.
    """

    job: int
    request: JobRequest
    by: str


class WaitChangeRequested(Tagged, frozen=True):
    """Someone changes what a job waits for. `job` is an array's id, or a job that is in no array.

    These replace its dependencies, its time to begin, and its array's limit.
    """

    job: int
    by: str
    after: tuple[After, ...] = ()
    begin: Millis | None = None
    array_limit: int = 0


class SecretMissing(Tagged, frozen=True):
    """An API cannot give a job this secret or, with no `name`, its environment.

    `run` is the run that was about to be launched, or 0 if the job was waiting.
    """

    job: int
    run: int
    name: str


class ConfigChanged(Tagged, frozen=True):
    """Someone replaces the configuration, if it is still of this `version`.

    `file` is what their file says, where `config` differs from that to keep managers' changes.
    """

    config: Config
    by: str
    reason: str = ""
    file: Config | None = None
    version: int | None = None


class BudgetChanged(Tagged, frozen=True):
    """A manager changes one budget: now or from `start`, for good or until `until`."""

    change: BudgetChange
    by: str
    reason: str = ""
    start: Millis | None = None
    until: Millis | None = None


class ChangeCalledOff(Tagged, frozen=True):
    """A manager takes back a planned change, or ends one early."""

    number: int
    by: str
    reason: str = ""


class PeopleChanged(Tagged, frozen=True):
    """An administrator adds people, replaces what is known of them, or removes them."""

    people: tuple[Person, ...]
    by: str
    removed: tuple[str, ...] = ()
    reason: str = ""


class TokenChanged(Tagged, frozen=True):
    """The store made or revoked a token at `at`. It never holds the secret, or its hash."""

    token: int
    user: str
    role: str
    at: Millis
    is_revoked: bool
    by: str
    note: str = ""
    expires: Millis | None = None

    @property
    def order(self) -> tuple[Millis, int, bool]:
        """It is higher for each change than for the one before."""
        return self.at, self.token, self.is_revoked


class DrainRequested(Tagged, frozen=True):
    """An operator asks to empty a host as its runs' protection ends."""

    host: str
    by: str
    reason: str = ""


class MaintenanceRequested(Tagged, frozen=True):
    """An operator wants a host empty by a time, and back at another or, with none, on request."""

    host: str
    by: str
    empty_by: Millis
    until: Millis | None = None
    reason: str = ""


class ReclaimNoticed(Tagged, frozen=True):
    """A host's provider will take it away after this long, whatever runs there."""

    host: str
    notice: Millis


class OrderCarriedOut(Tagged, frozen=True):
    """A provider has carried out this order to grow or shrink, or has failed with a `fault`."""

    number: int
    fault: str = ""


class UsageSeeded(Tagged, frozen=True):
    """An administrator tells a new cluster what was used before it."""

    pool: str
    uses: tuple[PastUse, ...]
    by: str


class UndrainRequested(Tagged, frozen=True):
    """An operator returns a host to service."""

    host: str
    by: str


class RemovalRequested(Tagged, frozen=True):
    """An operator has retired a lost host for good."""

    host: str
    by: str
    reason: str = ""


class HostJoined(Tagged, frozen=True):
    """An agent offers its host: for the first time, changed, or after it was lost.

    It runs the host's checks first, and the other fields are what they found, as in `HostChecked`.
    """

    host: HostSpec
    condition: Condition = Condition.WELL
    detail: str = ""
    site_checks: tuple[int, ...] = ()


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
    output_held_by: str = ""  # the id of the agent, if it has yet to send some of the output
    # Whether it was killed for its own or the host's lack of memory. 0.1.0 does not say.
    out_of_memory: bool | None = None
    stalled: bool = False  # It was ended for showing no progress.
    used_timer: bool = False  # It used a `CheckpointTimer`.
    wrote_nothing: bool = False  # It is known to have written nothing that could be a checkpoint.
    was_restored: bool = False  # It went on from the image that it was given.
    image: SuspendedImage | None = None  # It was suspended, and this is its dump.


class HostChecked(Tagged, frozen=True):
    """A host's checks have settled on a condition. `repairs` counts its repairs so far.

    If only the site's own checks fail, `site_checks` has their numbers, counted from 1.
    The built-in checks in `SLOWDOWN_CHECKS` count as the site's.
    """

    host: str
    condition: Condition
    repairs: int
    detail: str = ""
    site_checks: tuple[int, ...] = ()


class RepairEnded(Tagged, frozen=True):
    """A repair has ended, and the host's checks were run after it. `number` counts its repairs."""

    host: str
    number: int
    condition: Condition
    detail: str = ""


class CheckEnded(Tagged, frozen=True):
    """A host's command for an idle check has ended. `number` is that of the `BeginCheck`."""

    host: str
    number: int
    passed: bool
    detail: str = ""
    interrupted: bool = False  # Its agent restarted meanwhile, so there is no result.


class RunIdle(Tagged, frozen=True):
    """A run has left its GPUs on one host idle for too long, or uses them again."""

    job: int
    run: int
    host: str
    idle: bool


class RunQuiet(Tagged, frozen=True):
    """The signs of a hang that one host sees in a run have changed."""

    job: int
    run: int
    host: str
    quiet: Quiet


class MilestonesReached(Tagged, frozen=True):
    """One host's part of a run has reached more than the scheduler knows of."""

    job: int
    run: int
    host: str
    milestones: Milestones


class GpusBusy(Tagged, frozen=True):
    """These GPUs of a host, and no others, are busy outside any run."""

    host: str
    gpus: tuple[int, ...]
    detail: str = ""


class CallEnded(Tagged, frozen=True):
    """A call to a webhook was delivered, or was given up because of a `fault`."""

    number: int
    fault: str = ""


class Unreadable(Tagged, frozen=True):
    """Takes the place, in the journal, of a record that could not be decoded as an event.

    `user` and `key` are those of a submission in JSON, if that much of it could be read.
    """

    size: int
    sha256: str
    fault: str
    user: str | None = None
    key: str | None = None


class Heartbeat(Tagged, frozen=True):
    """An agent is alive. This is not history, and never enters the journal."""

    host: str


API_HEARTBEAT = Heartbeat("(api)")  # No host can have this name.

_Requested = CancelRequested | HoldRequested | ReleaseRequested | RequeueRequested | ChangeRequested
JobControl = _Requested | SecretMissing
JobEvent = JobSubmitted | JobControl | WaitChangeRequested
ConfigEvent = ConfigChanged | BudgetChanged | ChangeCalledOff | PeopleChanged
HostControl = DrainRequested | UndrainRequested | MaintenanceRequested | RemovalRequested
AdminEvent = ConfigEvent | HostControl | UsageSeeded | TokenChanged
RunReport = RunExited | RunIdle | RunQuiet | MilestonesReached
AgentReport = RunReport | HostChecked | RepairEnded | CheckEnded | GpusBusy | ReclaimNoticed
HostEvent = HostJoined | HostSilent | AgentReport | CallEnded | OrderCarriedOut
Event = JobEvent | AdminEvent | HostEvent | Unreadable
UsageEvent = Heartbeat | UsageSampled | Pulse
