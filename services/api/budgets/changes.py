"""One caller's changes to budgets and people, and what those mean for changes that are planned."""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, Verb, describe_change
from tenure.schemas.config.cluster import Caps, is_within
from tenure.schemas.config.values import LARGEST_NUMBER, LARGEST_SETTING
from tenure.schemas.errors import BadInput
from tenure.schemas.events import BudgetChanged
from tenure.schemas.http.budgets import CapsRequest, ChangeRequest, ChangeResult, PlannedChange
from tenure.schemas.http.people import TokenView
from tenure.schemas.units import seconds, seconds_or_none
from tenure.services.api import checks
from tenure.services.api.auth.roles import Action, is_allowed, managed_subtrees
from tenure.services.api.auth.subtree_scope import SubtreeScope, settings_in_common
from tenure.services.api.backend import Backend
from tenure.services.api.errors import Forbidden, NotFound, did_you_mean

MAX_PEOPLE_AT_ONCE = 1000  # They are one event, so that all are brought in or none.

_SETTINGS = ("weight", "pool", "purpose", "order", "caps")
_PEOPLE = ("members", "managers")
_TAKES: dict[Verb, tuple[str, ...]] = {
    Verb.CREATE: (*_SETTINGS, *_PEOPLE),
    Verb.SET: _SETTINGS,
    Verb.MOVE: ("to",),
    Verb.ADD_PEOPLE: _PEOPLE,
    Verb.REMOVE_PEOPLE: _PEOPLE,
}

# A change with an end leaves one of these behind. Calling that off would make it last for ever.
_MAY_END_ANOTHER = (Verb.CLOSE, Verb.ADD_PEOPLE, Verb.REMOVE_PEOPLE)


def change_event(asked: ChangeRequest, by: str) -> BudgetChanged:
    _check_fields(asked)
    change = BudgetChange(
        verb=asked.verb,
        budget=asked.budget,
        weight=asked.weight,
        pool=asked.pool,
        purpose=asked.purpose,
        order=asked.order,
        caps=None if asked.caps is None else _caps(asked.caps),
        to=asked.to,
        members=tuple(dict.fromkeys(asked.members)),
        managers=tuple(dict.fromkeys(asked.managers)),
    )
    start = None if asked.start is None else checks.unix_time("start", asked.start)
    until = None if asked.until is None else checks.unix_time("until", asked.until)
    return BudgetChanged(change, by, asked.reason, start, until)


def _check_fields(asked: ChangeRequest) -> None:
    for field in ("budget", "pool", "purpose", "to", "reason"):
        checks.check_text(field, getattr(asked, field))
    for name in (*asked.members, *asked.managers):
        checks.check_user(name)
    if not asked.budget:
        raise BadInput("`budget` is empty. Name one, such as language/eval.")
    takes, bare = _TAKES.get(asked.verb, ()), ChangeRequest(asked.verb, asked.budget)
    given = [f for f in (*_SETTINGS, *_PEOPLE, "to") if getattr(asked, f) != getattr(bare, f)]
    if stray := next((field for field in given if field not in takes), None):
        raise BadInput(f"`{asked.verb}` takes no `{stray}`. Make that a change of its own.")
    if takes and not given and asked.verb is not Verb.CREATE:
        raise BadInput(f"that would change nothing. Give one of: {', '.join(takes)}.")
    if (asked.weight or 0) > LARGEST_NUMBER:  # No cluster.toml could hold it.
        raise BadInput(f"`weight` is {asked.weight:g}. Use a plain number, such as 50.")
    if asked.pool is not None and asked.weight is None:
        raise BadInput("`pool` says where a weight holds. Give a `weight` too.")


def _caps(asked: CapsRequest) -> Caps:
    for field in ("max_gpus", "max_queued", "max_gpu_hours"):
        checks.check_range(field, getattr(asked, field) or 0, most=LARGEST_SETTING)
    caps, period = Caps(asked.max_gpus, asked.max_queued, asked.max_gpu_hours), asked.period
    return caps if period is None else replace(caps, period=checks.duration("period", period) or 0)


class BudgetEditor:
    def __init__(self, backend: Backend, token: TokenView, admins: set[str]) -> None:
        self._backend, self._token, self._charter = backend, token, backend.cluster.config_state
        self._authority = SubtreeScope(self._charter, admins, token.user, managed_subtrees(token))

    @classmethod
    async def of(cls, backend: Backend, token: TokenView) -> "BudgetEditor":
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
        may_bring_in = is_allowed(self._token, Action.CHANGE_PEOPLE, self._token.user)
        if may_bring_in and change.verb is not Verb.REMOVE_PEOPLE:
            return
        for name in (*change.members, *change.managers):
            if name not in self._charter.people:
                raise BadInput(
                    f"nobody is called {name!r}.{did_you_mean(name, self._charter.people)} "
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
