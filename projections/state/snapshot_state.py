"""What a snapshot stores of a cluster: the part that cannot be worked out from the rest."""

from collections import deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tenure.projections.fair_share.ledger import FairShareLedger, UserKey
from tenure.projections.fair_share.meter import Meter
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.config import ConfigState
from tenure.projections.state.config_transitions import put_in_force
from tenure.projections.state.dependencies import Gate
from tenure.projections.state.fleet import Fleet
from tenure.projections.state.host_transitions import index_host
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Unit
from tenure.projections.state.transitions import add_call, index_job
from tenure.schemas.decisions import Call
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import JobRequest
from tenure.schemas.units import Millis


class LedgerState(Frozen, frozen=True):
    accounts: dict[str, tuple[Meter, Meter, Meter, Meter, Meter]]
    users: list[tuple[UserKey, Meter]]
    debug_lane: list[tuple[UserKey, Meter]]
    starved_or_wide: list[tuple[UserKey, Meter]]


class SnapshotState(Frozen, frozen=True):
    time: Millis
    decisions_at_time: int
    config_state: ConfigState
    last_job: int
    hosts: list[Host]  # in order of joining
    jobs: list[Job]
    ended: list[int]  # in order of ending
    gates: list[Gate]
    ledgers: list[tuple[str, Unit, LedgerState]]
    caps: dict[str, Meter]
    fleet: Fleet
    calls: list[Call]
    last_call: int
    last_token_change: tuple[Millis, int, bool]


def snapshot_state_of(cluster: Cluster) -> SnapshotState:
    """It shares its parts with the cluster, so encode it before the next decision."""
    return SnapshotState(
        time=cluster.time,
        decisions_at_time=cluster.decisions_at_time,
        config_state=cluster.config_state,
        last_job=cluster.last_job,
        hosts=list(cluster.hosts.values()),
        jobs=list(packed(cluster.jobs.values())),
        ended=[job.id for job in cluster.ended],
        gates=list(cluster.gates.by_id.values()),
        ledgers=[(*key, _ledger_state(pool.ledger)) for key, pool in cluster.pools.items()],
        caps=cluster.caps.meters,
        fleet=cluster.fleet,
        calls=list(cluster.calls.values()),
        last_call=cluster.last_call,
        last_token_change=cluster.last_token_change,
    )


def cluster_from(state: SnapshotState) -> Cluster:
    cluster = Cluster()
    for name, _, _ in state.ledgers:
        cluster.open_pool(name)
    for host in state.hosts:  # Hosts come first, as each new one updates every budget's due.
        index_host(cluster, host)
    cluster.config_state, cluster.time = state.config_state, state.time
    put_in_force(cluster)
    for job in unpacked(state.jobs):
        index_job(cluster, job)
    for gate in state.gates:
        cluster.gates.add(gate)
    cluster.decisions_at_time, cluster.last_job = state.decisions_at_time, state.last_job
    for call in state.calls:
        add_call(cluster, call)
    cluster.last_call, cluster.last_token_change = state.last_call, state.last_token_change
    cluster.ended = deque(cluster.jobs[id] for id in state.ended)
    cluster.charge_for_stranding()  # The stored meters replace those that this changes.
    for name, unit, ledger in state.ledgers:
        _restore_meters(cluster.pools[name, unit].ledger, ledger)
    cluster.caps.meters, cluster.fleet = state.caps, state.fleet
    return cluster


def _ledger_state(ledger: FairShareLedger) -> LedgerState:
    meters = {
        name: (each.used, each.stranded, each.due, each.inherited, each.inherited_due)
        for name, each in ledger.accounts.items()
    }
    by_user = ledger.users, ledger.debug_lane, ledger.starved_or_wide
    return LedgerState(meters, *(list(each.items()) for each in by_user))


def _restore_meters(ledger: FairShareLedger, state: LedgerState) -> None:
    for name, meters in state.accounts.items():
        each = ledger.accounts[name]
        each.used, each.stranded, each.due, each.inherited, each.inherited_due = meters
    ledger.users, ledger.debug_lane = dict(state.users), dict(state.debug_lane)
    ledger.starved_or_wide = dict(state.starved_or_wide)


# An array's tasks share one request in memory, and wherever jobs are stored. Written out for each
# of 50,000 tasks, a long command or list of indices would take gigabytes.

_AS_BEFORE = JobRequest(user="")  # No user has that name.


def own_part(request: JobRequest) -> JobRequest:
    """The request without the fields that are the same for all tasks of an array."""
    return replace(request, command=None, array=None, after=())


def completed(request: JobRequest, sibling: JobRequest) -> JobRequest:
    """The inverse of `own_part`, given the request of any task of the same array."""
    return replace(request, command=sibling.command, array=sibling.array, after=sibling.after)


def packed(jobs: Iterable[Job]) -> Iterator[Job]:
    """A task that follows another of its array keeps only what differs from it."""
    last = None
    for job in jobs:
        if last is None or job.index is None or job.array != last.array:
            yield job
        elif job.request is last.request:
            yield replace(job, request=_AS_BEFORE)
        else:
            yield replace(job, request=own_part(job.request))
        last = job


def unpacked(jobs: Iterable[Job]) -> Iterator[Job]:
    last = None
    for job in jobs:
        if last is not None and job.index is not None and job.array == last.array:
            is_same = job.request == _AS_BEFORE
            job.request = last.request if is_same else completed(job.request, last.request)
        yield (last := job)
