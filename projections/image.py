"""An image of a cluster: the part of its state that cannot be worked out from the rest."""

from collections import deque

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.fair_share import Ledger
from tenure.projections.folds.host_transitions import index_host
from tenure.projections.folds.hosts import Host
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.meter import Meter
from tenure.projections.folds.transitions import apply, index_job
from tenure.schemas.config import Config
from tenure.schemas.decisions import CallPerson, Configure
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis


class MeterImage(Frozen, frozen=True, array_like=True):
    rate: int
    since: Millis
    total: int
    marks: list[int]


class LedgerImage(Frozen, frozen=True):
    accounts: dict[str, tuple[MeterImage, MeterImage, MeterImage]]  # used, due, inherited
    turns: list[tuple[tuple[str, str], MeterImage]]
    lane: list[tuple[tuple[str, str], MeterImage]]


class Image(Frozen, frozen=True):
    time: Millis
    burst: int
    config: Config
    last_job: int
    hosts: list[Host]  # in order of joining
    jobs: list[Job]
    ended: list[int]  # in order of ending
    ledgers: list[LedgerImage]
    calls: list[CallPerson]
    last_call: int


def image_of(cluster: Cluster) -> Image:
    """It shares jobs and hosts with the cluster, so encode it before the next decision."""
    return Image(
        time=cluster.time,
        burst=cluster.burst,
        config=cluster.config,
        last_job=cluster.last_job,
        hosts=list(cluster.hosts.values()),
        jobs=list(cluster.jobs.values()),
        ended=[job.id for job in cluster.ended],
        ledgers=[_ledger_image(pool.ledger) for pool in cluster.pools],
        calls=list(cluster.calls.values()),
        last_call=cluster.last_call,
    )


def cluster_from(image: Image) -> Cluster:
    cluster = Cluster()
    for host in image.hosts:  # Before the budgets, each of which would note every new host.
        index_host(cluster, host)
    apply(cluster, Configure(image.config, "restored"), image.time)
    for job in image.jobs:
        index_job(cluster, job)
    cluster.burst, cluster.last_job = image.burst, image.last_job
    cluster.calls, cluster.last_call = {call.number: call for call in image.calls}, image.last_call
    cluster.ended = deque(cluster.jobs[id] for id in image.ended)
    for pool, ledger in zip(cluster.pools, image.ledgers, strict=True):
        _restore_meters(pool.ledger, ledger)
    return cluster


def _ledger_image(ledger: Ledger) -> LedgerImage:
    accounts = {
        name: (_meter_image(each.used), _meter_image(each.due), _meter_image(each.inherited))
        for name, each in ledger.accounts.items()
    }
    turns = [(turn, _meter_image(meter)) for turn, meter in ledger.turns.items()]
    lane = [(key, _meter_image(meter)) for key, meter in ledger.lane.items()]
    return LedgerImage(accounts, turns, lane)


def _restore_meters(ledger: Ledger, image: LedgerImage) -> None:
    for name, meters in image.accounts.items():
        account = ledger.accounts[name]
        account.used, account.due, account.inherited = (_meter(m, ledger.window) for m in meters)
    ledger.turns = {turn: _meter(meter, ledger.window) for turn, meter in image.turns}
    ledger.lane = {key: _meter(meter, ledger.window) for key, meter in image.lane}


def _meter_image(meter: Meter) -> MeterImage:
    return MeterImage(meter.rate, meter.since, meter.total, meter.marks)


def _meter(image: MeterImage, window: Millis) -> Meter:
    meter = Meter(window)
    meter.rate, meter.since = image.rate, image.since
    meter.total, meter.marks = image.total, image.marks
    return meter
