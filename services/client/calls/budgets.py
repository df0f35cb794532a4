"""The calls about budgets and the configuration."""

from collections.abc import Sequence
from typing import Any

import msgspec

from tenure.schemas.errors import BadInput
from tenure.schemas.http.budgets import (
    MAX_SEEDED_USES,
    ApplyRequest,
    BudgetView,
    ChangeRequest,
    ChangeResult,
    ConfigView,
    PastChange,
    PlannedChange,
    SeedRequest,
    SeedResult,
)
from tenure.schemas.usage import PastUse
from tenure.services.client.base import BaseClient, request
from tenure.services.client.blocking import call
from tenure.services.client.calls.hosts import Moment, future_time


class BudgetCalls(BaseClient):
    @call
    async def budgets(self, pool: str | None = None) -> list[BudgetView]:
        """Every budget, with its share and its use over the window, in one pool or in all."""
        return await self._ask(request("GET", "budgets", pool=pool), list[BudgetView])

    @call
    async def seed(self, uses: Sequence[PastUse], pool: str | None = None) -> SeedResult:
        """Add usage from before this cluster. A user who has some in a budget is skipped there."""
        seeded, skipped = list[tuple[str, str]](), list[tuple[str, str]]()
        for first in range(0, len(uses) or 1, MAX_SEEDED_USES):
            asked = SeedRequest(tuple(uses[first : first + MAX_SEEDED_USES]), pool)
            part = await self._ask(request("POST", "budgets/seed", asked), SeedResult)
            seeded += part.seeded
            skipped += part.skipped
        return SeedResult(part.pool, tuple(seeded), tuple(skipped))

    @call
    async def change_budget(
        self,
        /,
        verb: str,
        budget: str,
        *,
        reason: str = "",
        start: Moment | None = None,
        until: Moment | None = None,
        **details: Any,
    ) -> ChangeResult:
        """Change one budget: now or from `start`, for good or until `until`.

        `verb` is create, set, move, close, reopen, add_people or remove_people. The details are
        `weight`, `pool`, `purpose`, `order`, `caps`, `to`, `members` and `managers`.
        """
        times = {"start": future_time(start), "until": future_time(until)}
        try:
            named = {"verb": verb, "budget": budget, "reason": reason}
            asked = msgspec.convert(named | times | details, ChangeRequest)
        except msgspec.ValidationError as fault:
            raise BadInput(f"the change to the budget is not valid: {fault}.") from None
        if asked.weight is not None and not 0 <= asked.weight < float("inf"):  # JSON would drop it.
            raise BadInput(f"the weight is {asked.weight:g}. Use a number from 0 up.")
        return await self._ask(request("POST", "budgets/changes", asked), ChangeResult, once=True)

    @call
    async def planned_changes(self, budget: str | None = None) -> list[PlannedChange]:
        """The changes that have yet to start or to end, everywhere or in one subtree."""
        asked = request("GET", "budgets/changes", budget=budget)
        return await self._ask(asked, list[PlannedChange])

    @call
    async def call_off(self, change: int, reason: str = "") -> ChangeResult:
        """Take back a planned change, or end one early."""
        path = f"budgets/changes/{int(change)}/call-off"
        return await self._ask(request("POST", path, reason=reason or None), ChangeResult)

    @call
    async def past_changes(self, budget: str | None = None, limit: int = 200) -> list[PastChange]:
        """Who changed what and why, newest first. A budget that was moved keeps its history."""
        asked = request("GET", "budgets/history", budget=budget, limit=limit)
        return await self._ask(asked, list[PastChange])

    @call
    async def configuration(self) -> ConfigView:
        """The file as last applied, the same with managers' changes, and its version."""
        return await self._ask(request("GET", "config"), ConfigView)

    @call
    async def apply(self, config: str, file: str, version: int, reason: str = "") -> ChangeResult:
        """Replace the lasting configuration with `config`, if it is still at `version`.

        `config` is `file` merged with managers' changes. Each is the text of a cluster.toml.
        """
        asked = ApplyRequest(config, file, version, reason)
        return await self._ask(request("POST", "config", asked), ChangeResult)
