"""Turns a period's usage ledger into a report's total, rows and series."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from tenure.projections.accounting import ratios
from tenure.projections.accounting.gpu_time import GpuTime, total
from tenure.projections.accounting.standings import StandingSample, use_and_standing
from tenure.projections.accounting.usage_ledger import (
    ALL_USERS,
    OwnerUsage,
    PoolSupply,
    UsageLedger,
)
from tenure.schemas.config.cluster import ROOT, is_within, parent_of
from tenure.schemas.http.reports import (
    BudgetSeries,
    Figures,
    Grouping,
    Repairs,
    Report,
    Series,
    Waits,
)
from tenure.schemas.units import Millis, seconds

HOURS_DIGITS = 4  # enough to show one second of one GPU
RATIO_DIGITS = 4
FULL_LOAD = 100  # percent


class ReportBuilder:
    """`purposes` maps every current budget to its purpose. Each gets a row, used or not."""

    def __init__(self, ledger: UsageLedger, purposes: Mapping[str, str]) -> None:
        self._ledger, self._query, self._purposes = ledger, ledger.query, purposes
        self._pools = list(ledger.supply.values())
        whose = self._query.user or ALL_USERS
        self._accounts = {o: each for o, each in ledger.accounts.items() if o.user == whose}
        self._subtrees = self._by_subtree()

    def report(
        self, waits: list[Waits], repairs: Repairs, standings: Iterable[StandingSample]
    ) -> Report:
        query, budget = self._query, self._query.budget or None
        return Report(
            since=seconds(query.since),
            until=seconds(query.until),
            pool=query.pool,
            budget=budget,
            user=query.user,
            by=query.by,
            total=self._figures("all", self._accounts.values(), self._pools, budget),
            rows=self._rows(),
            waits=waits,
            repairs=repairs,
            series=self._series(query.interval, standings) if query.interval else None,
        )

    def _rows(self) -> list[Figures]:
        if self._query.by is Grouping.BUDGET:
            subtrees = self._subtrees.items()
            return [self._figures(name, each, self._pools, name) for name, each in subtrees]
        rows = self._users() if self._query.by is Grouping.USER else self._pool_rows()
        return sorted(rows, key=lambda row: (-row.held_gpu_hours, row.name))

    def _series(self, interval: Millis, standings: Iterable[StandingSample]) -> Series:
        since, until = self._query.since, self._query.until
        intervals = [
            (start, min(start + interval, until)) for start in range(since, until, interval)
        ]
        owned = [sum(pool.owned.sum_between(*each) for pool in self._pools) for each in intervals]
        healthy = [_due(self._pools, ROOT, *each) for each in intervals]
        held = _summed_series(self._accounts.values(), "held", len(intervals))
        free = _summed_series(self._accounts.values(), "unallocated", len(intervals))
        times = (GpuTime(held=a, unallocated=b) for a, b in zip(held, free, strict=True))
        samples = defaultdict(list)
        for sample in standings:
            samples[sample.budget].append(sample)
        return Series(
            interval=seconds(interval),
            times=[seconds(start) for start, _ in intervals],
            availability=list(map(ratios.availability, healthy, owned)),
            occupancy=list(map(ratios.occupancy, times, healthy)),
            unallocated=list(map(ratios.ratio, free, healthy)),
            budgets=[
                self._budget_series(name, intervals, samples[name]) for name in self._subtrees
            ],
        )

    def _budget_series(
        self, name: str, intervals: list[tuple[Millis, Millis]], samples: list[StandingSample]
    ) -> BudgetSeries:
        def means(amounts: Iterable[float]) -> list[float]:
            pairs = zip(amounts, intervals, strict=True)
            return [abs(round(amount / (end - start), 3)) for amount, (start, end) in pairs]

        def if_due(values: Iterable[float | None]) -> list[float | None]:
            pairs = zip(values, dues, strict=True)
            return [value and round(value, RATIO_DIGITS) if due else None for value, due in pairs]

        dues = [_due(self._pools, name, *each) for each in intervals]
        samples.sort(key=lambda sample: sample.time)
        at_ends = list(use_and_standing(samples, (end for _, end in intervals)))
        return BudgetSeries(
            name,
            share=means(dues),
            held=means(_summed_series(self._subtrees[name], "held", len(intervals))),
            owed=means(_summed_series(self._subtrees[name], "owed", len(intervals))),
            use=if_due(use for use, _ in at_ends),
            standing=if_due(standing for _, standing in at_ends),
        )

    def _by_subtree(self) -> dict[str, list[OwnerUsage]]:
        """Each budget's usage with its descendants', in tree order. For a user, only theirs."""
        query = self._query
        found: dict[str, list[OwnerUsage]] = defaultdict(list)
        for owner, account in self._accounts.items():
            name = owner.budget
            while name != ROOT:
                found[name].append(account)
                name = parent_of(name)
        names = {*found, *(() if query.user else self._purposes)}
        wanted = (name for name in names if is_within(name, query.budget))
        return {name: found[name] for name in sorted(wanted, key=lambda name: name.split("/"))}

    def _users(self) -> Iterator[Figures]:
        by_user = defaultdict(list)
        for owner, account in self._ledger.accounts.items():
            if owner.user != ALL_USERS and self._query.user in (None, owner.user):
                by_user[owner.user].append(account)
        return (self._figures(user, each, self._pools, None) for user, each in by_user.items())

    def _pool_rows(self) -> Iterator[Figures]:
        for name, pool in self._ledger.supply.items():
            accounts = [each for owner, each in self._accounts.items() if owner.pool == name]
            if accounts or pool.owned.sum_between(self._query.since, self._query.until):
                yield self._figures(name, accounts, [pool], self._query.budget or None)

    def _figures(
        self,
        name: str,
        accounts: Collection[OwnerUsage],
        pools: list[PoolSupply],
        budget: str | None,
    ) -> Figures:
        period = self._query.since, self._query.until
        owned = sum(pool.owned.sum_between(*period) for pool in pools)
        healthy = _due(pools, ROOT, *period)
        time = total(account.time for account in accounts)
        counts = sum((account.counts for account in accounts), Counter[str]())
        # Load is kept by whole hours of the clock, so it may cover more than the period.
        measured = min(counts["measured"], time.occupied)
        return Figures(
            name=name,
            purpose=self._purposes.get(budget, "") if budget else "",
            share=ratios.ratio(_due(pools, budget, *period), healthy) if budget else None,
            availability=ratios.availability(healthy, owned),
            occupancy=ratios.occupancy(time, healthy),
            delivery=ratios.delivery(time),
            daily_delivery=ratios.daily_delivery(time),
            utilization=ratios.utilization(
                counts["load"] / FULL_LOAD, counts["measured"] if measured else 0
            ),
            measured_part=ratios.ratio(measured, time.occupied),
            unallocated_part=ratios.unallocated_part(time),
            owned_gpu_hours=_hours(owned),
            healthy_gpu_hours=_hours(healthy),
            held_gpu_hours=_hours(time.occupied),
            unallocated_gpu_hours=_hours(time.unallocated),
            owed_gpu_hours=_hours(time.owed),
            delivered_gpu_hours=_hours(time.delivered),
            protection_declared_gpu_hours=_hours(counts["declared"]),
            protection_used_gpu_hours=_hours(counts["used"]),
            runs=counts["runs"],
            preemptions=counts["preemptions"],
            lost_gpu_hours=_hours(counts["lost"]),
        )


def _due(pools: list[PoolSupply], budget: str, start: Millis, end: Millis) -> float:
    return sum(pool.due(budget, start, end) for pool in pools)


def _summed_series(accounts: Iterable[OwnerUsage], name: str, length: int) -> list[float]:
    sums = [0.0] * length
    for account in accounts:
        for index, amount in account.series[name].items():
            sums[index] += amount
    return sums


def _hours(gpu_millis: float) -> float:
    return ratios.gpu_hours(gpu_millis, HOURS_DIGITS)
