"""The GPU time of each budget that has a cap on it, over that cap's own period, in all pools."""

from collections.abc import Callable

from tenure.projections.fair_share.meter import Meter
from tenure.schemas.config.cluster import Caps, Config, is_within
from tenure.schemas.units import Millis, Parts


class CapsInForce:
    def __init__(self) -> None:
        self.by_budget: dict[str, Caps] = {}
        self.meters: dict[str, Meter] = {}
        # A cache for `policy.caps.first_in_line`: when it was worked out, and its answer.
        self.first_in_line: tuple[object, dict[str, int]] = None, {}

    def over(self, budget: str) -> list[tuple[str, Caps]]:
        """The caps that bind a budget: its own, and those above it."""
        return [(name, caps) for name, caps in self.by_budget.items() if is_within(budget, name)]

    def charge(self, budget: str, now: Millis, change: Parts) -> None:
        for name, meter in self.meters.items():
            if is_within(budget, name):
                meter.add(now, change)

    def configure(self, config: Config, now: Millis, held_by: Callable[[str], Parts]) -> None:
        """A new cap counts only use from now on."""
        self.by_budget = {budget.name: budget.caps for budget in config.budgets if budget.caps}
        before, self.meters = self.meters, {}
        for name, caps in self.by_budget.items():
            if caps.max_gpu_hours is not None:
                meter = before.get(name) or Meter(caps.period)
                if meter.window != caps.period:
                    meter = meter.rewindowed(now, caps.period)
                meter.add(now, held_by(name) - meter.rate)
                self.meters[name] = meter
