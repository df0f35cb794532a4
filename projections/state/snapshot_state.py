"""An image of a cluster: the part of its state that cannot be worked out from the rest."""

from collections import deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tenure.projections.fair_share.ledger import FairShareLedger
from tenure.projections.fair_share.meter import Meter
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.config import ConfigState
from tenure.projections.state.config_transitions import put_in_force
from tenure.projections.state.dependencies import Gate
from tenure.projections.state.fleet import Fleet, GrownHost
from tenure.projections.state.host_transitions import index_host
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Unit
from tenure.projections.state.transitions import add_call, index_job
from tenure.schemas.decisions import Call, Grow, PauseTier, Shrink
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import JobRequest
from tenure.schemas.units import Millis


class MeterState(Frozen, frozen=True, array_like=True):
    window: Millis
    rate: int
    since: Millis
    total: int
    marks: list[int]


class LedgerState(Frozen, frozen=True):
    accounts: dict[str, tuple[MeterState, ...]]  # used and due, then what of each is inherited
    turns: list[tuple[tuple[str, str], MeterState]]
    lane: list[tuple[tuple[str, str], MeterState]]


class FleetState(Frozen, frozen=True):
    machines: list[GrownHost]
    orders: list[Grow | Shrink]
    pauses: list[PauseTier]
    spending: dict[str, MeterState]
    last_order: int
    last_machine: int


class SnapshotState(Frozen, frozen=True):
    time: Millis
    burst: int
    charter: ConfigState
    last_job: int
    hosts: list[Host]  # in order of joining
    jobs: list[Job]
    ended: list[int]  # in order of ending
    gates: list[Gate]
    ledgers: list[tuple[str, Unit, LedgerState]]
    caps: dict[str, MeterState]
    fleet: FleetState
    calls: list[Call]
    last_call: int


def snapshot_state_of(cluster: Cluster) -> SnapshotState:
    """It shares jobs and hosts with the cluster, so encode it before the next decision."""
    return SnapshotState(
        time=cluster.time,
        burst=cluster.burst,
        charter=cluster.charter,
        last_job=cluster.last_job,
        hosts=list(cluster.hosts.values()),
        jobs=list(packed(cluster.jobs.values())),
        ended=[job.id for job in cluster.ended],
        gates=list(cluster.gates.by_id.values()),
        ledgers=[(*key, _ledger_image(pool.ledger)) for key, pool in cluster.pools.items()],
        caps=_meter_images(cluster.caps.meters),
        fleet=_fleet_image(cluster.fleet),
        calls=list(cluster.calls.values()),
        last_call=cluster.last_call,
    )


def cluster_from(image: SnapshotState) -> Cluster:
    cluster = Cluster()
    for name, _, _ in image.ledgers:
        cluster.open_pool(name)
    for host in image.hosts:  # Before the budgets, each of which would note every new host.
        index_host(cluster, host)
    cluster.charter, cluster.time = image.charter, image.time
    put_in_force(cluster)
    for job in unpacked(image.jobs):
        index_job(cluster, job)
    for gate in image.gates:
        cluster.gates.add(gate)
    cluster.burst, cluster.last_job = image.burst, image.last_job
    for call in image.calls:
        add_call(cluster, call)
    cluster.last_call = image.last_call
    cluster.ended = deque(cluster.jobs[id] for id in image.ended)
    for name, unit, ledger in image.ledgers:
        _restore_meters(cluster.pools[name, unit].ledger, ledger)
    cluster.caps.meters, cluster.fleet = _meters(image.caps), _fleet(image.fleet)
    return cluster


def _fleet_image(fleet: Fleet) -> FleetState:
    lists = list(fleet.machines.values()), list(fleet.orders.values()), list(fleet.pauses.values())
    return FleetState(*lists, _meter_images(fleet.spending), fleet.last_order, fleet.last_machine)


def _fleet(image: FleetState) -> Fleet:
    fleet = Fleet()
    fleet.machines = {machine.name: machine for machine in image.machines}
    fleet.orders = {order.number: order for order in image.orders}
    fleet.pauses = {(pause.pool, pause.tier): pause for pause in image.pauses}
    fleet.spending = _meters(image.spending)
    fleet.last_order, fleet.last_machine = image.last_order, image.last_machine
    return fleet


def _ledger_image(ledger: FairShareLedger) -> LedgerState:
    accounts = {
        name: tuple(map(_meter_image, (each.used, each.due, each.inherited, each.inherited_due)))
        for name, each in ledger.accounts.items()
    }
    turns = [(turn, _meter_image(meter)) for turn, meter in ledger.turns.items()]
    lane = [(key, _meter_image(meter)) for key, meter in ledger.lane.items()]
    return LedgerState(accounts, turns, lane)


def _restore_meters(ledger: FairShareLedger, image: LedgerState) -> None:
    for name, meters in image.accounts.items():
        account = ledger.accounts[name]
        account.used, account.due, account.inherited, account.inherited_due = map(_meter, meters)
    ledger.turns = {turn: _meter(meter) for turn, meter in image.turns}
    ledger.lane = {key: _meter(meter) for key, meter in image.lane}


def _meter_images(meters: dict[str, Meter]) -> dict[str, MeterState]:
    return {name: _meter_image(meter) for name, meter in meters.items()}


def _meters(images: dict[str, MeterState]) -> dict[str, Meter]:
    return {name: _meter(image) for name, image in images.items()}


def _meter_image(meter: Meter) -> MeterState:
    return MeterState(meter.window, meter.rate, meter.since, meter.total, meter.marks)


def _meter(image: MeterState) -> Meter:
    meter = Meter(image.window)
    meter.rate, meter.since = image.rate, image.since
    meter.total, meter.marks = image.total, image.marks
    return meter


# MERGED: Keeps what an array's tasks have in common once, wherever jobs are stored.
# MERGED:
# MERGED: In memory the tasks share one request. Written out for each of 50,000, a long command or list of
# MERGED: indices would take gigabytes.

_AS_BEFORE = JobRequest(user="")  # No user has that name.


def own_part(request: JobRequest) -> JobRequest:
    """Without what no change of a task's terms can alter."""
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
