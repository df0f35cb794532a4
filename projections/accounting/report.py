"""Turns a period's usage ledger into a report's total, rows and series."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from tenure.projections.accounting import ratios
from tenure.projections.accounting.billing import PriceHistory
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
    Move,
    PricePeriod,
    Repairs,
    Report,
    Series,
    Waits,
)
from tenure.schemas.units import Millis, seconds

HOURS_DIGITS = 4  # enough to show one second of one GPU
RATIO_DIGITS = 4
COST_DIGITS = 6  # Rounding then moves a sum of thousands of rows by less than a cent.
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
        self,
        waits: list[Waits],
        repairs: Repairs,
        standings: Iterable[StandingSample],
        prices: PriceHistory,
        moves: list[Move],
    ) -> Report:
        query, budget = self._query, self._query.budget or None
        return Report(
            since=seconds(query.since),
            until=seconds(query.until),
            pool=query.pool,
            budget=budget,
            user=query.user,
            by=query.by,
            total=self._figures({}, self._accounts.values(), self._pools, budget),
            rows=self._rows(),
            waits=waits,
            repairs=repairs,
            series=self._series(query.interval, standings) if query.interval else None,
            then_by=query.then_by,
            prices=self._price_periods(prices),
            moves=moves,
            current_prices=query.current_prices,
        )

    def _rows(self) -> list[Figures]:
        if self._query.then_by:
            return list(self._pairs())
        if self._query.by is Grouping.BUDGET:
            return [
                self._figures({"budget": name}, each, self._pools, name)
                for name, each in self._subtrees.items()
            ]
        rows = self._users() if self._query.by is Grouping.USER else self._pool_rows()
        return sorted(rows, key=lambda row: (-row.held_gpu_hours, row.name))

    def _price_periods(self, history: PriceHistory) -> list[PricePeriod]:
        """Those of every pool that had GPUs or jobs, so that one with no price is seen."""
        periods = [
            PricePeriod(pool, seconds(start), seconds(end), *history.at(pool, start))
            for pool in sorted(self._by_pool())
            for start, end in history.spans(self._query.since, self._query.until, pool)
        ]
        return periods if any(p.gpu_hour_price or p.cpu_hour_price for p in periods) else []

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

    def _grouped(self) -> dict[tuple[str, ...], list[OwnerUsage]]:
        """The accounts, by their names in each of the query's groupings."""
        query, groups = self._query, defaultdict(list)
        accounts = self._accounts
        if query.user is None and Grouping.USER in query.groupings:
            accounts = {o: each for o, each in self._ledger.accounts.items() if o.user != ALL_USERS}
        for owner, account in accounts.items():
            groups[tuple(getattr(owner, by) for by in query.groupings)].append(account)
        return groups

    def _users(self) -> Iterator[Figures]:
        for (user,), accounts in self._grouped().items():
            yield self._figures({"user": user}, accounts, self._pools, None)

    def _by_pool(self) -> dict[str, list[OwnerUsage]]:
        period, supply = (self._query.since, self._query.until), self._ledger.supply
        found: dict[str, list[OwnerUsage]] = {
            name: [] for name, pool in supply.items() if pool.owned.sum_between(*period)
        }
        for owner, account in self._accounts.items():
            found.setdefault(owner.pool, []).append(account)
        return found

    def _pool_rows(self) -> Iterator[Figures]:
        for name, accounts in self._by_pool().items():
            pools = [self._ledger.supply[name]]
            yield self._figures({"pool": name}, accounts, pools, self._query.budget or None)

    def _pairs(self) -> Iterator[Figures]:
        groups = self._grouped()
        for names in sorted(groups, key=lambda names: [name.split("/") for name in names]):
            group = dict(zip(map(str, self._query.groupings), names, strict=True))
            pools = [self._ledger.supply[group["pool"]]] if "pool" in group else self._pools
            yield self._figures(group, groups[names], pools, group.get("budget"))

    def _figures(
        self,
        group: Mapping[str, str],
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
        cpu_hours, gpu_cost, cpu_cost, unallocated_cost = (
            math.fsum(account.charges[name] for account in accounts)
            for name in ("cpu_hours", "gpu_cost", "cpu_cost", "unallocated_cost")
        )
        return Figures(
            name=", ".join(group.values()) or "all",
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
            held_cpu_hours=round(cpu_hours, HOURS_DIGITS),
            gpu_cost=round(gpu_cost, COST_DIGITS),
            cpu_cost=round(cpu_cost, COST_DIGITS),
            unallocated_cost=round(unallocated_cost, COST_DIGITS),
            cost=round(gpu_cost + cpu_cost, COST_DIGITS),
            budget=group.get("budget"),
            user=group.get("user"),
            pool=group.get("pool"),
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
