"""The words that the cycle's decisions carry into the journal."""

from collections.abc import Sequence

from tenure.projections.fair_share.ledger import BudgetAccount
from tenure.projections.state.jobs import Job
from tenure.schemas.units import SECOND, Millis, format_duration
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.eligibility import Eligibility

HOSTS_NAMED = 3

IN_LANE = "in the debug lane"
UNALLOCATED = "unallocated, on what would be idle"
FOR_LANE_ROOM = "preempted to keep room in the debug lane: it is unallocated"
SOONER = "sooner than promised"
MOVED = "moved to where it starts sooner, or costs less"
RENEWED = "promised again"


def format_wait(wait: Millis) -> str:
    """In whole seconds, rounded up."""
    return format_duration(-(-max(0, wait) // SECOND) * SECOND)


def some(hosts: Sequence[str]) -> str:
    if len(hosts) > HOSTS_NAMED:
        hosts = [*hosts[: HOSTS_NAMED - 1], f"{len(hosts) - HOSTS_NAMED + 1} more"]
    return f"{', '.join(hosts[:-1])} and {hosts[-1]}" if len(hosts) > 1 else hosts[0]


def standing_of(view: PoolSnapshot, account: BudgetAccount) -> str:
    if not account.due.rate:
        return f"{account.name} has no share"
    standing = view.standing_curve(account).standing(account.held)
    return f"{account.name} stands at {standing:.0%} of its share"


def for_starting(view: PoolSnapshot, job: Job) -> str:
    return f"its turn: {standing_of(view, view.account_of(job))}"


def for_keeping(view: PoolSnapshot, job: Job) -> str:
    late = view.now - job.reserved.start_by
    if late <= 0:
        return "as promised"
    return f"{format_duration(late)} after its promise: the scheduler or a host was held up"


def for_breaking(overdue: Job | None) -> str:
    ended = "its promise ended because"
    if overdue is None:
        return f"{ended} the scheduler was down or held up when the way had to be cleared"
    hosts = [host for host in overdue.running.hosts if host not in overdue.running.left]
    return f"{ended} job {overdue.id} was past its grace and had not left {hosts[0]}"


def for_preempting(view: PoolSnapshot, victim: Job, claimant: Job) -> str:
    return f"preempted for job {claimant.id}: {_ground(view, victim, claimant)}"


def _ground(view: PoolSnapshot, victim: Job, claimant: Job) -> str:
    if victim.running.demoted:
        return "it had left its GPUs idle"
    if not victim.min_runtime:
        return "unallocated runs give way at once"
    if victim.running.start >= claimant.reserved.made:
        return "it was lent what that job had been promised"
    if claimant.reason == IN_LANE:
        return "a debug job may take any run whose protection is over"
    rights = Eligibility(view, claimant)
    waited = format_wait(view.now - claimant.queued_since)
    if victim.budget == claimant.budget:
        return f"that job has waited {waited} for its turn in {victim.budget}"
    if rights.is_starved:
        return f"that job has waited {waited}, and {standing_of(view, rights.account)}"
    other = view.account_of(victim)
    ours, _, theirs, _ = rights.rivals(other, rights.is_wide or victim.size > other.gpus_due)
    age = view.now - claimant.reserved.made
    promised = f"as promised {format_wait(age)} ago; now " if age else ""
    return f"{promised}{standing_of(view, theirs)}, and {standing_of(view, ours)}"
