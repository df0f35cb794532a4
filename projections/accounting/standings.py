"""Samples each budget's use and standing over time, at moments that the journal alone decides.

Both drift while nothing happens, so a sample is due on two occasions:

- At the last step of a minute, for each budget whose GPUs held or due changed in that minute.
- On the hour, for each budget that has used anything within the window.

Those are the intervals for a window of 7 days, and they scale with it. A sample holds until the
next, and a budget with no sample has used nothing. Samples are taken when the next step arrives,
so those after the journal's last step are not in SQL yet, and a report takes them from a replica.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import chain
from typing import NamedTuple

from tenure.projections.fair_share.ledger import BudgetAccount
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.pool import Pool, Unit
from tenure.schemas.config.cluster import ROOT, Policy, is_within
from tenure.schemas.units import HOUR, MINUTE, SECOND, Millis

SHORTEST_INTERVAL = SECOND  # however short the window is


class StandingSample(NamedTuple):
    """One budget in one pool. `used_seconds` and `due_seconds` are GPU time within the window.

    `standing` is None if no GPUs are due. `weight` is the pool's weight in the standing over
    several pools, which is proportional to what was due there.
    """

    pool: str
    budget: str
    time: Millis
    used_seconds: float
    due_seconds: float
    standing: float | None
    weight: float


_Accounts = Mapping[str, Mapping[str, BudgetAccount]]  # by pool, then by budget


def samples_due(cluster: Cluster, until: Millis) -> list[StandingSample]:
    """The samples from the cluster's last decision until the time of its next, `until`."""
    return list(_samples(_accounts_in(cluster), cluster.config.policy, cluster.time, until))


def samples_since_last_step(
    cluster: Cluster, until: Millis, subtree: str = ROOT
) -> Iterable[StandingSample]:
    """What SQL lacks for a report that ends at `until`, with a last sample at that very time.

    After a quiet week there are 170 for each budget and pool. So they are made lazily from copies
    of the accounts, and a thread can read them while the cluster moves on.
    """
    if until < cluster.time:
        return ()
    names = [each.name for each in cluster.config.budgets if is_within(each.name, subtree)]
    pools = {
        pool: {name: _copy_of(accounts[name]) for name in names}
        for pool, accounts in _accounts_in(cluster).items()
    }
    latest = (_sample(pool, each[name], until) for name in names for pool, each in pools.items())
    return chain(_samples(pools, cluster.config.policy, cluster.time, until), latest)


def _samples(
    pools: _Accounts, policy: Policy, last: Millis, until: Millis
) -> Iterator[StandingSample]:
    minute, hour = (max(SHORTEST_INTERVAL, policy.scaled(each)) for each in (MINUTE, HOUR))
    # Use is forgotten a bucket after it leaves the window, and one more sample must show that.
    # From then on every value is constant, which bounds the samples of any gap in the journal.
    memory = policy.window + 3 * hour
    hours = range(last + -last % hour, min(until, last + memory), hour)
    has_minute_ended = until // minute > last // minute
    if not (hours or has_minute_ended):
        return

    minute_start = last - last % minute
    times: dict[str, set[Millis]] = defaultdict(set)  # by budget
    for accounts in pools.values():
        for name, account in accounts.items():
            idle_from = _idle_from(account, memory, until)
            if has_minute_ended and (
                max(account.used.since, account.stranded.since) >= minute_start
                or (account.due.since >= minute_start and last < idle_from)
            ):
                times[name].add(last)
            if hours and hours.start < idle_from:
                times[name].update(time for time in hours if time < idle_from)
    # A budget is sampled in all pools at once, since its overall standing weighs each of them.
    for name in sorted(times.keys() - {ROOT}):
        for time in sorted(times[name]):
            yield from (_sample(pool, accounts[name], time) for pool, accounts in pools.items())


def use_and_standing(
    samples: Sequence[StandingSample], times: Iterable[Millis]
) -> Iterator[tuple[float, float | None]]:
    """One budget's use over its due, and its standing, at each time and over all its pools.

    Both arguments are in order of time.
    """
    latest: dict[str, StandingSample] = {}
    taken = 0
    for time in times:
        while taken < len(samples) and samples[taken].time <= time:
            latest[samples[taken].pool] = samples[taken]
            taken += 1
        used = sum(each.used_seconds for each in latest.values())
        due = sum(each.due_seconds for each in latest.values())
        weighted = sum((each.standing or 0) * each.weight for each in latest.values())
        weight = sum(each.weight for each in latest.values())
        # An idle budget is not sampled again when GPUs become due to it, and then stands at 0.
        standing = weighted / weight if weight else None if used else 0.0
        yield used / due if due else 0.0, standing


def shown_pool(cluster: Cluster, name: str) -> Pool:
    """The side of a pool whose fair share people see: its GPUs, or its CPUs if it has no GPUs."""
    pool = cluster.pools[name, Unit.GPU]
    return cluster.pools[name, Unit.CPU] if pool.exists and not has_gpus(pool) else pool


def has_gpus(pool: Pool) -> bool:
    """Whether any of its hosts, or of those that it can grow, has a GPU."""
    tiers = (tier.host for tier in pool.config.tiers)
    return any(spec.gpus for spec in (*(slots.spec for slots in pool.hosts.values()), *tiers))


def _accounts_in(cluster: Cluster) -> _Accounts:
    """Those of the pools that have, or once had, GPUs in service."""
    return {
        pool.name: pool.ledger.accounts
        for pool in cluster.pools.values()
        if pool.unit is Unit.GPU and (pool.ledger.capacity or pool.ledger.accounts[ROOT].due.total)
    }


def _copy_of(account: BudgetAccount) -> BudgetAccount:
    """A meter replaces its list of marks and never changes it, so the copies can share those."""
    new = copy(account)
    new.used, new.stranded, new.due = map(copy, (account.used, account.stranded, account.due))
    new.inherited, new.inherited_due = copy(account.inherited), copy(account.inherited_due)
    return new


def _idle_from(account: BudgetAccount, memory: Millis, until: Millis) -> Millis:
    """The time from which its use and standing stay at 0, or `until` if it holds GPUs."""
    if account.used.rate:
        return until
    meters = account.used, account.stranded
    return max((each.since + memory for each in meters if each.total), default=0)


def _sample(pool: str, account: BudgetAccount, time: Millis) -> StandingSample:
    standing, weight = None, 0.0
    if account.due.rate:
        curve = account.standing_curve(time)
        standing, weight = curve.standing(account.charged), 1 / curve.per_gpu
    used, due = account.used_seconds(time), account.due_seconds(time)
    return StandingSample(pool, account.name, time, used, due, standing, weight)
