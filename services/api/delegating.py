"""One caller's changes to budgets and people, and what those mean for changes that are planned."""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.api import TokenView
from tenure.schemas.config import is_within
from tenure.schemas.delegation import BudgetChange, Verb
from tenure.schemas.delegation_views import ChangeResult, PlannedChange
from tenure.schemas.delegation_words import describe_change
from tenure.schemas.errors import BadInput
from tenure.schemas.units import seconds, seconds_or_none
from tenure.services.api.authority import Authority, settings_in_common
from tenure.services.api.backend import Backend
from tenure.services.api.errors import Forbidden, NotFound
from tenure.services.api.people import close_to
from tenure.services.api.rights import Action, reaches, subtrees_of

# A change with an end leaves one of these behind. Calling that off would make it last for ever.
_MAY_END_ANOTHER = (Verb.CLOSE, Verb.ADD_PEOPLE, Verb.REMOVE_PEOPLE)


class Delegate:
    def __init__(self, backend: Backend, token: TokenView, admins: set[str]) -> None:
        self._backend, self._token, self._charter = backend, token, backend.cluster.charter
        self._authority = Authority(self._charter, admins, token.user, subtrees_of(token))

    @classmethod
    async def of(cls, backend: Backend, token: TokenView) -> "Delegate":
        return cls(backend, token, await backend.tokens.administrators())

    def planned(self, subtree: str) -> list[PlannedChange]:
        plans = sorted(self._charter.plans.values(), key=lambda plan: (plan.start, plan.number))
        return [self._view(plan) for plan in plans if is_within(plan.change.budget, subtree)]

    async def change(self, event: e.BudgetChanged) -> ChangeResult:
        change, start = event.change, max(self._backend.follower.now(), event.start or 0)
        asked = d.PlanChange(0, change, start, event.until, event.by, event.reason)
        if refusal := self._authority.refusal(asked):
            raise Forbidden(refusal)
        self._require_known_people(change)
        answer, notes = await self.ask(event)
        number = answer.number if isinstance(answer, d.PlanChange) else None
        asked = replace(asked, number=number or 0)
        others = [plan for plan in self._charter.plans.values() if plan.number != number]
        notes = (*_overlaps(asked, others), *self._leftovers(asked, others), *notes)
        is_new = not isinstance(answer, d.Refuse)
        return ChangeResult(describe_change(change), is_new, number, notes)

    async def call_off(self, number: int, reason: str) -> ChangeResult:
        plan = self._charter.plans.get(number)
        if plan is None:
            await self._backend.follower.level()  # Another API may have taken it a moment ago.
            plan = self._charter.plans.get(number)
        if plan is None:
            return self._over_already(number)
        if refusal := self._authority.refusal_to_call_off(plan):
            raise Forbidden(refusal)
        await self._backend.asker.ask(e.ChangeCalledOff(number, self._token.user, reason))
        return ChangeResult(f"call off {_named(plan)}", changed=True, number=number)

    async def ask(self, event: e.Event) -> tuple[d.Decision, tuple[str, ...]]:
        """The answer, and what became of the plans of anyone whom it cost the right to them."""
        before = {plan.number for plan in self._orphans()}
        answer, *_ = await self._backend.asker.ask(event)
        orphans = [plan for plan in self._orphans() if plan.number not in before]
        return answer, tuple([await self._settle(plan) for plan in orphans])

    async def _settle(self, plan: d.PlanChange) -> str:
        why = f"{plan.by} no longer has the right to make it"
        may_end_another = plan.until is None and plan.change.verb in _MAY_END_ANOTHER
        if plan.number in self._charter.begun or may_end_another:
            return f"{_named(plan)} stands, though {why}. Call it off if it should not."
        await self._backend.asker.ask(e.ChangeCalledOff(plan.number, self._token.user, why))
        return f"{_named(plan)} is called off: {why}."

    def _leftovers(self, asked: d.PlanChange, plans: list[d.PlanChange]) -> Iterator[str]:
        """A manager or a budget that goes at a planned time may leave plans for after it."""
        for plan in plans if asked.number else ():
            if _outlasts_author(plan, asked) or self._authority.is_carried_off(plan, asked):
                right = f"{plan.by}'s right to it"
                yield f"{_named(plan)} outlasts {right}. Call it off if it should not."

    def _orphans(self) -> list[d.PlanChange]:
        return list(filter(self._authority.is_orphaned, self._charter.plans.values()))

    def _require_known_people(self, change: BudgetChange) -> None:
        """Only an administrator's word brings in someone new."""
        may_bring_in = reaches(self._token, Action.CHANGE_PEOPLE, self._token.user)
        if may_bring_in and change.verb is not Verb.REMOVE_PEOPLE:
            return
        for name in (*change.members, *change.managers):
            if name not in self._charter.people:
                raise BadInput(
                    f"nobody is called {name!r}.{close_to(name, self._charter.people)} "
                    "See `tenure people list`. An administrator brings people in."
                )

    def _over_already(self, number: int) -> ChangeResult:
        if not 0 < number <= self._charter.last_plan:
            raise NotFound(f"there is no change {number}. See `tenure budget changes`.")
        return ChangeResult(f"call off change {number}", changed=False, number=number)

    def _view(self, plan: d.PlanChange) -> PlannedChange:
        return PlannedChange(
            number=plan.number,
            verb=plan.change.verb,
            budget=plan.change.budget,
            text=describe_change(plan.change),
            by=plan.by,
            reason=plan.reason,
            start=seconds(plan.start),
            until=seconds_or_none(plan.until),
            in_force=plan.number in self._charter.begun,
            orphaned=self._authority.is_orphaned(plan),
            may_call_off=self._authority.refusal_to_call_off(plan) is None,
        )


def _overlaps(asked: d.PlanChange, plans: list[d.PlanChange]) -> Iterator[str]:
    """Of two settings with an end, the one that begins later lies on top."""
    for plan in plans:
        pools = {plan.change.pool, asked.change.pool} - {None}
        if len(pools) > 1 or not settings_in_common(asked.change, plan.change):
            continue
        whose = f"{plan.by}'s {_named(plan)}"
        if asked.until is None and plan.start <= asked.start < (plan.until or 0):
            yield f"{whose} lies over this one, which shows once that ends."
        elif asked.start < plan.start < (asked.until or plan.start + 1):
            yield f"{whose} begins later, and would take this one's place."


def _outlasts_author(plan: d.PlanChange, ending: d.PlanChange) -> bool:
    change = ending.change
    is_theirs = plan.by in change.managers and is_within(plan.change.budget, change.budget)
    is_late = (plan.until or plan.start) > ending.start
    return change.verb is Verb.REMOVE_PEOPLE and is_theirs and is_late


def _named(plan: d.PlanChange) -> str:
    return f"change {plan.number} ({describe_change(plan.change)})"
