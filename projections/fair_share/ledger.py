"""Fair share in one pool: what each budget and user has used, against what was due.

A budget's *standing* is its use over its due, so 1 is exactly its share and lower goes first. Both
are a blend of the whole window, its last seventh, and what is held right now. Use includes the
GPUs that a budget's runs strand: see `state/stranding.py`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import zip_longest
from math import ceil

from tenure.projections.fair_share.meter import BUCKETS, Meter
from tenure.schemas.config.cluster import ROOT, Budget, parent_of
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import HOUR, SECOND, WHOLE, Millis, Parts, seconds
from tenure.schemas.usage import PastUse

UserKey = tuple[str, str]  # a budget and a user. Unallocated use has the budget ROOT.
Meters = dict[UserKey, Meter]

DUE_UNITS = 10**9  # to a GPU, so that the smallest share is still a whole number
DUE_PER_PART = DUE_UNITS // WHOLE
ENOUGH_PAST = Fraction(9, 10)  # Any reweighting shifts its siblings' shares a little.
NOTHING_DUE = 1e12  # the least standing of a budget with no share: behind every other


class StandingCurve(Frozen, frozen=True):
    """A budget's standing at one moment, as a function of how many GPUs it holds."""

    idle: float  # its standing if it held nothing
    per_gpu: float
    past: float  # use over due, with no regard to what is held now

    def standing(self, held: float) -> float:
        return self.idle + held * self.per_gpu


class BudgetAccount:
    """One budget's use and due in one pool. It counts the jobs of its whole subtree."""

    def __init__(self, name: str, parent: "BudgetAccount | None", window: Millis) -> None:
        self.name = name
        self.path: tuple[BudgetAccount, ...] = (*parent.path, self) if parent else (self,)
        self.share = Fraction(1)
        self.used = Meter(window)  # in thousandths of a GPU
        self.stranded = Meter(window)
        self.due = Meter(window)
        self.inherited = Meter(window)  # the part of `used` that it took over from its parent
        self.inherited_due = Meter(window)  # and of `due`
        self.promised: Parts = 0  # reserved for its waiting jobs
        self.stopping: Parts = 0  # held by runs that have been told to stop

    @property
    def held(self) -> float:
        return self.used.rate / WHOLE

    @property
    def charged(self) -> float:
        """The GPUs that it holds or strands."""
        return (self.used.rate + self.stranded.rate) / WHOLE

    @property
    def committed(self) -> float:
        """What it will be charged once reserved jobs have started and stopping runs are gone."""
        return (self.used.rate + self.stranded.rate + self.promised - self.stopping) / WHOLE

    @property
    def gpus_due(self) -> float:
        return self.due.rate / DUE_UNITS

    def inherit(self, parent: "BudgetAccount", fraction: Fraction, now: Millis) -> None:
        """Copies that fraction of its parent's past, so that it starts neither ahead nor behind."""
        used, due = (m.part(now, *fraction.as_integer_ratio()) for m in (parent.used, parent.due))
        self.used.include(used)
        self.inherited.include(used)
        self.stranded.include(parent.stranded.part(now, *fraction.as_integer_ratio()))
        self.due.include(due)
        self.inherited_due.include(due)

    def standing(self, now: Millis) -> float:
        """Use over due. Lower goes first."""
        return self.standing_curve(now).standing(self.charged)

    def standing_curve(self, now: Millis) -> StandingCurve:
        return standing_curve_of((self,), now)

    def use_in_window(self, now: Millis) -> float:
        return use_in_window_of((self,), now)

    def used_seconds(self, now: Millis) -> float:
        return seconds(self.used.in_window(now) - self.inherited.in_window(now)) / WHOLE

    def stranded_seconds(self, now: Millis) -> float:
        return seconds(self.stranded.in_window(now)) / WHOLE

    def due_seconds(self, now: Millis) -> float:
        return seconds((self.due.in_window(now) - self.inherited_due.in_window(now)) // DUE_UNITS)


def standing_curve_of(accounts: Sequence[BudgetAccount], now: Millis) -> StandingCurve:
    """Of one budget, over the pools in which it has these accounts."""
    parts = held = owed = due = 0
    for each in accounts:
        parts, held = parts + each.used.history(now), held + each.used.rate
        owed, due = owed + each.due.history(now), due + each.due.rate
        if each.stranded.total or each.stranded.rate:
            parts += each.stranded.history(now)
    history, window = parts / WHOLE, accounts[0].used.window
    if not due:
        last = NOTHING_DUE + history / window
        return StandingCurve(last, 1.0, last)
    whole = (owed + due * window) / DUE_UNITS
    # One more millisecond gives a ratio even at the very start.
    past = (parts + held) * DUE_PER_PART / (owed + due)
    return StandingCurve(history / whole, window / whole, past)


def use_in_window_of(accounts: Sequence[BudgetAccount], now: Millis) -> float:
    """One budget's use over its due in the whole window, with no extra weight on recent use."""
    used = sum([each.used.in_window(now) + each.stranded.in_window(now) for each in accounts])
    return over_due(accounts, used, now)


def over_due(accounts: Sequence[BudgetAccount], used: int, now: Millis) -> float:
    """Some use in the window, over what these accounts were due in it."""
    return used * DUE_PER_PART / max(1, sum([each.due.in_window(now) for each in accounts]))


class _UserOrder(dict[UserKey, tuple[int, UserKey]]):
    """Caches users' sort keys. Each pass sorts all waiting users, and few keys change."""

    def __init__(self, users: Mapping[UserKey, Meter], now: Millis) -> None:
        self.users, self.now = users, now

    def __missing__(self, key: UserKey) -> tuple[int, UserKey]:
        self[key] = self.users[key].forecast(self.now) if key in self.users else 0, key
        return self[key]


class FairShareLedger:
    """The accounts of all budgets in one pool, and the use of each user within them."""

    def __init__(self, budgets: tuple[Budget, ...], window: Millis) -> None:
        self.window = window
        self.capacity = 0
        self.accounts = {ROOT: BudgetAccount(ROOT, None, self.window)}
        self.users: dict[UserKey, Meter] = {}
        self.debug_lane: dict[UserKey, Meter] = {}  # by (ROOT, user), and by (budget, "")
        self.starved_or_wide: Meters = {}  # the runs of such jobs, by (budget, "")
        self._user_order = _UserOrder(self.users, 0)
        self.configure(budgets, window, 0)

    def charge(
        self,
        key: UserKey,
        now: Millis,
        change: Parts,
        is_debug: bool = False,
        is_starved_or_wide: bool = False,
    ) -> None:
        """From now on the user holds `change` more, which may be negative."""
        if key not in self.users:
            self.users[key] = Meter(self.window)
        self.users[key].add(now, change)
        self._user_order.pop(key, None)
        if is_debug:
            budget, user = key
            for whose in ((ROOT, user), (budget, "")):
                if whose not in self.debug_lane:
                    self.debug_lane[whose] = Meter(self.window)
                self.debug_lane[whose].add(now, change)
        if is_starved_or_wide:
            self.starved_or_wide.setdefault((key[0], ""), Meter(self.window)).add(now, change)
        for account in self.payers(key):
            account.used.add(now, change)

    def charge_stranded(self, key: UserKey, now: Millis, change: Parts) -> None:
        """From now on the user's runs strand `change` more."""
        self.users.setdefault(key, Meter(self.window)).add(now, change)
        self._user_order.pop(key, None)
        for account in self.payers(key):
            account.stranded.add(now, change)

    def user_order(self, now: Millis) -> Mapping[UserKey, tuple[int, UserKey]]:
        """A sort key for each user, by which whoever has used the least goes first."""
        kept = self._user_order
        is_same_bucket = kept.now * BUCKETS // self.window == now * BUCKETS // self.window
        if kept.users is not self.users or not is_same_bucket:
            kept = self._user_order = _UserOrder(self.users, now)
        kept.now = now
        return kept

    def seed(self, uses: Sequence[PastUse], now: Millis) -> None:
        """Adds use from before the cluster. Each budget was due its share of the total."""
        self._user_order.clear()
        totals: dict[BudgetAccount, list[int]] = defaultdict(list)
        for use in uses:
            meter = self.users.setdefault((use.budget, use.user), Meter(self.window))
            meter.backdate(now, HOUR, [each * SECOND * WHOLE for each in use.gpu_seconds])
            for account in self.accounts[use.budget].path:
                hours = zip_longest(totals[account], use.gpu_seconds, fillvalue=0)
                totals[account] = list(map(sum, hours))
        for account in self.accounts.values():
            due = ceil(account.share * SECOND * DUE_UNITS)
            account.used.backdate(now, HOUR, [each * SECOND * WHOLE for each in totals[account]])
            account.due.backdate(now, HOUR, [each * due for each in totals[self.accounts[ROOT]]])

    def payers(self, key: UserKey) -> tuple[BudgetAccount, ...]:
        """The user's budget and those above it. Nobody pays for unallocated use."""
        return self.accounts[key[0]].path if key[0] != ROOT else ()

    def set_capacity(self, capacity: int, now: Millis) -> None:
        self.capacity = capacity
        for account in self.accounts.values():
            account.due.add(now, ceil(account.share * capacity * DUE_UNITS) - account.due.rate)

    def configure(self, budgets: tuple[Budget, ...], window: Millis, now: Millis) -> None:
        if window != self.window:
            self._set_window(window, now)
        kept = {ROOT: self.accounts[ROOT]}
        for name, fraction in _fractions_of_parents(budgets):
            parent = kept[parent_of(name)]
            account = kept[name] = self.accounts.get(name) or BudgetAccount(name, parent, window)
            if name not in self.accounts:
                account.inherit(parent, fraction, now)
            elif parent.name != ROOT and parent.share * fraction > account.share:
                _make_up_past(account, parent, fraction, now)
            account.path, account.share = (*parent.path, account), parent.share * fraction
        self.accounts = kept
        self._remake_meters(lambda old: {key: old[key] for key in old if key[0] in kept})
        self.set_capacity(self.capacity, now)

    def rename(self, new_name: Callable[[str], str]) -> None:
        """`configure` must follow, with the new tree."""
        for account in self.accounts.values():
            account.name = new_name(account.name)
        self.accounts = {account.name: account for account in self.accounts.values()}
        self._remake_meters(lambda old: {(new_name(b), user): old[b, user] for b, user in old})

    def _remake_meters(self, remake: Callable[[Meters], Meters]) -> None:
        every = self.users, self.debug_lane, self.starved_or_wide
        self.users, self.debug_lane, self.starved_or_wide = map(remake, every)

    def _set_window(self, window: Millis, now: Millis) -> None:
        self.window = window
        self._remake_meters(lambda old: {key: old[key].rewindowed(now, window) for key in old})
        for account in self.accounts.values():
            account.used = account.used.rewindowed(now, window)
            account.stranded = account.stranded.rewindowed(now, window)
            account.due = account.due.rewindowed(now, window)
            account.inherited = account.inherited.rewindowed(now, window)
            account.inherited_due = account.inherited_due.rewindowed(now, window)


def _fractions_of_parents(budgets: tuple[Budget, ...]) -> Iterator[tuple[str, Fraction]]:
    """Each budget's part of its parent, parents first."""
    totals: dict[str, Fraction] = defaultdict(Fraction)
    for budget in budgets:
        totals[parent_of(budget.name)] += Fraction(budget.weight)
    for budget in sorted(budgets, key=lambda budget: budget.name.split("/")):
        yield budget.name, Fraction(budget.weight) / (totals[parent_of(budget.name)] or 1)


def _make_up_past(
    account: BudgetAccount, parent: BudgetAccount, fraction: Fraction, now: Millis
) -> None:
    """A budget whose share grows inherits more of its parent's past.

    Otherwise a manager could erase a team's past use by moving its weight to an unused child.
    """
    own, whole = account.due.history(now), parent.due.history(now)
    if own < whole * fraction * ENOUGH_PAST:
        account.inherit(parent, fraction - Fraction(own, whole), now)
