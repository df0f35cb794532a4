"""One job: its terms, and its run or reservation if it has one."""

import msgspec
from msgspec.structs import asdict, replace

from tenure.schemas.assignment import Order
from tenure.schemas.causes import JobCause, PreemptionGround
from tenure.schemas.config.cluster import ROOT
from tenure.schemas.decisions import Admit, Leave
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.jobs import (
    JobRequest,
    JobState,
    Member,
    Milestones,
    Outcome,
    Rendezvous,
    Suspend,
    SuspendedImage,
)
from tenure.schemas.needs import Needs
from tenure.schemas.quiet import Quiet
from tenure.schemas.roles import JobRole
from tenure.schemas.units import MINUTE, WHOLE, Millis, Parts, amount_of

Shape = tuple[int, Needs]  # Jobs of one shape fit in the same places. The int is their width.
MAX_FAILED_RESTORES = 2  # After that many, a job is no longer suspended.
HOSTS_AVOIDED_FOR = 10 * MINUTE  # After that, a host where the job failed is better than none.


class Run(msgspec.Struct, gc=False):
    number: int
    members: tuple[Member, ...]
    hosts: tuple[str, ...]  # of the members
    start: Millis
    protected_until: Millis
    order: Order = Order.RUN
    notice: Millis | None = None  # when it was first told to stop
    stopping_as: Outcome | None = None
    left: dict[str, Leave] = {}  # members that are gone, by host
    lease_term: Millis | None = None
    rendezvous: Rendezvous | None = None
    lost_on: tuple[str, ...] = ()  # hosts on which an earlier run may still be executing
    fence_delay: Millis = 0
    idle_on: tuple[str, ...] = ()
    demoted: bool = False
    blamed: bool = False
    is_extended: bool = False
    is_starved_or_wide: bool = False
    dump_time: Millis = 0  # These three are as in `Place`.
    always_suspends: bool = False
    image: SuspendedImage | None = None
    quiet_on: dict[str, Quiet] = {}  # the last report of each host that has made one
    milestones_on: dict[str, Milestones] = {}  # the same

    def worked(self, now: Millis) -> Millis:
        """How long it has run, up to the moment when it was told to stop."""
        return (now if self.notice is None else self.notice) - self.start

    @property
    def is_idle(self) -> bool:
        hosts = [member.host for member in self.members if member.gpus] or self.hosts
        return all(host in self.idle_on or host in self.left for host in hosts)


class Reservation(msgspec.Struct, gc=False):
    members: tuple[Member, ...]
    made: Millis
    start_by: Millis
    victims: tuple[int, ...] = ()  # as `Reserve` names them, while they run
    cap_victims: tuple[int, ...] = ()  # that must go for room under a cap, while they run
    grounds: dict[int, PreemptionGround] = {}  # by victim


class Constraints(Needs, frozen=True, cache_hash=True):
    """A job's needs, with what the scheduler adds: its owner's account, and which hosts will do."""

    account: str = ""
    avoided_hosts: tuple[str, ...] = ()
    suspend_kind: str = ""  # of the hosts that can restore its image
    roles: tuple[JobRole, ...] = ()


class Job(msgspec.Struct, gc=False):
    id: int
    request: JobRequest
    budget: str
    min_runtime: Millis
    grace: Millis
    submitted: Millis
    queued_since: Millis
    width: int  # its GPUs or, if it has none, its CPUs
    parts: Parts  # thousandths of those, which it is charged for
    why: JobCause  # of the last decision about it
    first_request: JobRequest | None = None  # as submitted, if it has a key and was changed
    pools: tuple[str, ...] = (DEFAULT_POOL,)
    pool: str = DEFAULT_POOL  # of its run or reservation, or else the first of `pools`
    has_amounts: bool = False  # a copy of `Needs.has_amounts`, which is slow to work out
    gate: int | None = None  # if it is in an array, or waits for other jobs or a time
    gated: bool = False  # It has yet to pass that gate.
    index: int | None = None  # in its array
    debug: bool = False  # It may use the debug lane, until its first run ends.
    state: JobState = JobState.QUEUED
    runs: int = 0
    has_had_turn: bool = False  # A run of it has ended, other than by a fault.
    earlier_wait: Millis = 0  # how much longer it waited than it ran, in those turns
    run: Run | None = None
    reservation: Reservation | None = None
    lost_reservation: JobCause | None = None  # why its last one ended, until it starts
    deferred_until: Millis | None = None
    held: bool = False
    held_by: str = ""  # empty for the scheduler
    failures: int = 0  # runs that cost it a retry
    failed_on: tuple[str, ...] = ()  # the hosts of those
    warned_runs: int = 0  # that left at the warning of the time limit
    blamed_for: tuple[str, ...] = ()  # the hosts that fell sick, one in each of its last runs
    not_launched_on: tuple[str, ...] = ()  # a host for each failed launch since its last run
    constraints: Constraints | None = None  # only if they add anything to its needs
    avoids_until: Millis | None = None
    lost_on: tuple[str, ...] = ()  # hosts on which an earlier run may still be executing
    in_contact_until: Millis = 0  # Until then, such a run may not notice that it is cut off.
    has_saved: bool = False  # One of its runs has shown that it saves its own work.
    work_lost: Millis = 0  # the running time that has been thrown away, in all
    spared_for: Millis = 0  # how long each run is passed over as a victim, for the work lost
    image: SuspendedImage | None = None  # while it is suspended
    suspended_at: Millis = 0
    work_in_image: Millis = 0  # that its image holds, or that its run was restored with
    ports_in_image: tuple[int, ...] = ()  # of its endpoints, in their order
    failed_restores: int = 0
    exit_code: int | None = None
    ended: Millis | None = None

    @property
    def reason(self) -> str:
        return str(self.why)

    @property
    def array(self) -> int | None:
        return None if self.index is None else self.gate

    @property
    def key(self) -> str | None:
        """An array's key belongs to its first task."""
        return self.request.key if self.gate in (None, self.id) else None

    @property
    def shape(self) -> Shape:
        return self.width, self.constraints or self.request.needs

    @property
    def avoided_hosts(self) -> tuple[str, ...]:
        return self.constraints.avoided_hosts if self.constraints else ()

    @property
    def size(self) -> float:
        return self.parts / WHOLE

    @property
    def gpus(self) -> float:
        """As people count them: two halves make one."""
        return amount_of(self.parts) if self.request.gpus else 0

    @property
    def is_known_to_save(self) -> bool:
        """Catching the stop signal proves nothing: some trainers do so and save nothing."""
        if self.request.saves_work or self.has_saved:
            return True
        command = self.request.command
        if command is None:
            return False
        # A Slurm job's stop signal is for Tenure's own use, and says nothing of the script.
        return bool(command.warn_before or (command.stop_signal != "TERM" and not command.slurm))

    @property
    def should_be_suspended(self) -> bool:
        """A restore may fail and give way to a fresh start, which `--no-requeue` forbids."""
        mode, command = self.request.suspend, self.request.command
        if self.request.roles or (command and (command.slurm or command.container)):
            return False
        is_wanted = mode is Suspend.ALWAYS or (mode is Suspend.AUTO and not self.is_known_to_save)
        return is_wanted and self.request.requeue and self.failed_restores < MAX_FAILED_RESTORES

    @property
    def stop_time(self) -> Millis:
        """The longest that its run can take to be gone: a dump that fails, and then its grace."""
        return self.grace + self.running.dump_time

    @property
    def is_in_queue(self) -> bool:
        """Whether a waiting job competes for GPUs, and is not reserved, held or deferred."""
        return not (self.reservation or self.held or self.gated) and self.deferred_until is None

    @property
    def yields(self) -> bool:
        """Whether any job may have its run's slots: it is unallocated, demoted or stopping."""
        run = self.run
        return not self.min_runtime or run is None or run.notice is not None or run.demoted

    @property
    def user_key(self) -> tuple[str, str]:
        """Its owner within its budget or, if it is unallocated, within the whole pool."""
        return self.budget if self.min_runtime else ROOT, self.request.user

    @property
    def rank(self) -> tuple[int, Millis, int]:
        """Its place among its owner's jobs. Lower goes first."""
        return -self.request.priority, self.queued_since, self.id

    @property
    def running(self) -> Run:
        """The run of a job that is known to have one."""
        assert self.run is not None
        return self.run

    @property
    def reserved(self) -> Reservation:
        """The reservation of a job that is known to have one."""
        assert self.reservation is not None
        return self.reservation

    @property
    def timer(self) -> Millis | None:
        """When its deferral or its avoiding of hosts ends, or its run reaches the time limit."""
        if self.run is None:
            return self.avoids_until if self.is_in_queue else self.deferred_until
        limit = self.request.time_limit
        return None if limit is None else self.run.start + limit

    def as_role(self, role: JobRole) -> "Job":
        """A job that is only this role of it, for a search or an explanation. It has no state."""
        (width, constraints), needs = (
            role_shape(self.shape, role),
            role.needs_in(self.request.needs),
        )
        request = replace(self.request, gpus=role.gpus, needs=needs, roles=())
        return replace(
            self, request=request, width=width, parts=width * WHOLE, constraints=constraints
        )

    def avoid(self, hosts: tuple[str, ...], start: Millis) -> None:
        """Keeps it off these hosts for a while. Its shape changes, so it must not be queued."""
        if hosts or self.avoids_until:
            self.constrain(avoided_hosts=hosts)
            self.avoids_until = start + HOSTS_AVOIDED_FOR if hosts else None

    def set_image(self, image: SuspendedImage | None) -> None:
        """Its shape changes, so it must not be queued."""
        if image or self.image:
            self.image = image
            self.constrain(suspend_kind=image.host_kind if image else "")

    def constrain(self, **changes: object) -> None:
        plain = Constraints(**asdict(self.request.needs))
        changed = replace(self.constraints or plain, **changes)
        self.constraints = None if changed == plain else changed

    def work_at_risk(self, now: Millis) -> Millis:
        """The running time that would be lost if it were preempted as soon as it may be."""
        run = self.running
        if self.is_known_to_save or run.dump_time:
            return 0
        return max(now, run.protected_until) - run.start + self.work_in_image

    def gone_by(self, now: Millis) -> Millis:
        """The earliest time by which its run can be made to be gone."""
        run = self.running
        if run.notice is not None:
            return max(now, run.notice + self.stop_time)
        return (now if now > run.protected_until else run.protected_until) + self.stop_time


def constraints_of(request: JobRequest, account: str) -> Constraints | None:
    if not (account or request.roles):
        return None
    return Constraints(**asdict(request.needs), account=account, roles=request.roles)


def roles_in(shape: Shape) -> tuple[JobRole, ...]:
    return shape[1].roles if isinstance(shape[1], Constraints) else ()


def role_shape(shape: Shape, role: JobRole) -> tuple[int, Constraints]:
    of_job = shape[1]
    assert isinstance(of_job, Constraints)
    return width_of(role), replace(of_job, **asdict(role.needs_in(of_job)), roles=())


def width_of(request: JobRequest | JobRole) -> int:
    if isinstance(request, JobRequest) and request.roles and not request.gpus:
        return sum(map(width_of, request.roles))
    needs = request.needs
    return request.gpus or max(1, -(-needs.millicpus // WHOLE)) * max(1, needs.hosts)


def admitted(admit: Admit, now: Millis) -> Job:
    request, width = admit.request, width_of(admit.request)
    return Job(
        id=admit.job,
        request=request,
        budget=admit.budget,
        min_runtime=admit.min_runtime,
        grace=admit.grace,
        submitted=now,
        queued_since=now,
        width=width,
        parts=width * admit.gpu_part,
        why=admit.why,
        pools=admit.pools,
        pool=admit.pools[0],
        has_amounts=request.needs.has_amounts or any(r.needs.has_amounts for r in request.roles),
        debug=admit.debug,
        constraints=constraints_of(request, admit.account),
    )
