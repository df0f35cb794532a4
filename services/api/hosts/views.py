"""Builds the JSON views of hosts and pools. Nothing here awaits, so each is of one moment."""

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.pool import Pool, Unit
from tenure.schemas.config.pools import Tier
from tenure.schemas.decisions import Shrink
from tenure.schemas.hosts import HostState
from tenure.schemas.http.hosts import HostView, PoolView, TierView
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.jobs import Member
from tenure.schemas.units import WHOLE, Millis, amount_of, seconds, seconds_or_none


def host_view(cluster: Cluster, name: str, now: Millis) -> HostView:
    if (host := cluster.hosts.get(name)) is None:
        raise NotFound(f"there is no host {name[:130]!r}, or it was removed. See `tenure hosts`.")
    spec, state, window = host.spec, cluster.host_state(name), host.maintenance
    gpus, machine = cluster.slots_of(name, Unit.GPU), cluster.fleet.grown_hosts.get(name)
    members = _members_on(cluster, name)
    return HostView(
        name=name,
        state=state,
        gpus=spec.gpus,
        free_gpus=gpus.free.bit_count() if state is HostState.READY else 0,
        gpu_model=spec.gpu_model,
        cpus=spec.cpus,
        jobs=tuple(job.id for job in cluster.running_on(name)),
        reason=host.reason,
        empty_by=seconds_or_none(cluster.empty_by(name, now)),
        condition=host.condition,
        avoided_gpus=host.avoided,
        maintenance_empty_by=seconds_or_none(window.empty_by if window else None),
        maintenance_until=seconds_or_none(window.until if window else None),
        pool=spec.pool,
        tier=machine.tier if machine else None,
        labels=spec.labels,
        memory_mib=spec.memory_mib,
        gpu_memory_mib=spec.gpu_memory_mib,
        cpus_held=_cpus_held(members),
        memory_held_mib=sum(member.memory_mib for member in members),
        shared_gpus={
            gpu: amount_of(WHOLE - room) for gpu, room in sorted(gpus.shared_left.items())
        },
        devices=spec.devices,
        devices_held=tuple(sorted(index for member in members for index in member.devices)),
        isolation=spec.isolation,
        cpus_aside=spec.supply(with_gpus=False).cpus,
        suspend_kind=spec.suspend_kind,
        suspend_fault=spec.suspend_fault,
    )


def pool_views(cluster: Cluster, now: Millis) -> list[PoolView]:
    return [_pool_view(cluster, pool, now) for pool in cluster.pools_for(gpus=1)]


def _pool_view(cluster: Cluster, pool: Pool, now: Millis) -> PoolView:
    ready = [slots.spec for slots in pool.hosts.values() if slots.ready]
    members = [member for host in pool.hosts for member in _members_on(cluster, host)]
    waiting = (job for job in cluster.live.values() if job.run is None)
    policy = cluster.config.policy_in(pool.name)
    return PoolView(
        name=pool.name,
        by_request=pool.config.by_request,
        hosts=len(pool.hosts),
        ready_hosts=len(ready),
        gpus=sum(spec.gpus for spec in ready),
        gpus_held=amount_of(sum(len(member.gpus) * member.gpu_part for member in members)),
        cpus=sum(spec.cpus for spec in ready),
        cpus_held=_cpus_held(members),
        jobs_running=sum(cluster.pools[pool.name, unit].runs for unit in Unit),
        jobs_queued=sum(pool.name in job.pools for job in waiting),
        tiers=tuple(_tier_view(cluster, pool.name, tier, now) for tier in pool.config.tiers),
        spent=cluster.fleet.spent(pool.name, now),
        spending_cap=pool.config.spending_cap,
        spending_period=seconds(pool.config.spending_period),
        max_min_runtime=seconds(policy.max_min_runtime),
        grace=seconds(policy.grace),
        gpu_hour_price=pool.config.gpu_hour_price,
        cpu_hour_price=pool.config.cpu_hour_price,
    )


def _tier_view(cluster: Cluster, pool: str, tier: Tier, now: Millis) -> TierView:
    names = [machine.name for machine in cluster.fleet.grown_hosts_of(pool, tier.name)]
    shrinks = (order for order in cluster.fleet.orders.values() if isinstance(order, Shrink))
    pause = cluster.fleet.pause_of(pool, tier.name, now)
    return TierView(
        name=tier.name,
        price=tier.price,
        min_hosts=tier.min_hosts,
        max_hosts=tier.max_hosts,
        hosts=tuple(name for name in names if name in cluster.hosts),
        coming=tuple(name for name in names if name not in cluster.hosts),
        being_given_back=tuple(s.host for s in shrinks if (s.pool, s.tier) == (pool, tier.name)),
        paused_until=seconds(pause.until) if pause else None,
        pause_reason=pause.reason if pause else "",
    )


def _members_on(cluster: Cluster, host: str) -> list[Member]:
    sides = (cluster.slots_of(host, unit) for unit in Unit)
    return [allocation.member for slots in sides for allocation in slots.running.values()]


def _cpus_held(members: list[Member]) -> float:
    return amount_of(sum(member.millicpus for member in members))
