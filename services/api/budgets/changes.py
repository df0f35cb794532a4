"""Makes one caller's changes to budgets, and warns of how they affect other planned changes.

This checks a request's fields, and `auth/subtree_scope.py` the caller's right. The policy checks
that the resulting tree is valid.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, Verb, describe_change
from tenure.schemas.config.cluster import Caps, is_within
from tenure.schemas.config.values import LARGEST_NUMBER, LARGEST_SETTING
from tenure.schemas.errors import BadInput
from tenure.schemas.http.budgets import CapsRequest, ChangeRequest, ChangeResult, PlannedChange
from tenure.schemas.http.people import TokenView
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.units import seconds, seconds_or_none
from tenure.schemas.wording import did_you_mean
from tenure.services.api import checks
from tenure.services.api.auth.roles import Action, is_allowed, managed_subtrees
from tenure.services.api.auth.subtree_scope import SubtreeScope, settings_in_common
from tenure.services.api.backend import Backend
from tenure.services.api.errors import Forbidden

MAX_PEOPLE_AT_ONCE = 1000  # They form one event, so that all are added or none.

_SETTINGS = ("weight", "pool", "purpose", "order", "caps")
_PEOPLE = ("members", "managers")
_FIELDS_OF_VERB: dict[Verb, tuple[str, ...]] = {
    Verb.CREATE: (*_SETTINGS, *_PEOPLE),
    Verb.SET: _SETTINGS,
    Verb.MOVE: ("to",),
    Verb.ADD_PEOPLE: _PEOPLE,
    Verb.REMOVE_PEOPLE: _PEOPLE,
}

# A temporary change is undone by a plan with one of these verbs. Calling that plan off would make
# the change permanent.
_UNDOING_VERBS = (Verb.CLOSE, Verb.ADD_PEOPLE, Verb.REMOVE_PEOPLE)


def change_event(data: ChangeRequest, by: str) -> e.BudgetChanged:
    """Check the request, and build its event."""
    _check_fields(data)
    change = BudgetChange(
        verb=data.verb,
        budget=data.budget,
        weight=data.weight,
        pool=data.pool,
        purpose=data.purpose,
        order=data.order,
        caps=None if data.caps is None else _caps(data.caps),
        to=data.to,
        members=tuple(dict.fromkeys(data.members)),
        managers=tuple(dict.fromkeys(data.managers)),
    )
    start = None if data.start is None else checks.unix_time("start", data.start)
    until = None if data.until is None else checks.unix_time("until", data.until)
    return e.BudgetChanged(change, by, data.reason, start, until)


def _check_fields(data: ChangeRequest) -> None:
    for field in ("budget", "pool", "purpose", "to", "reason"):
        checks.check_text(field, getattr(data, field))
    for name in (*data.members, *data.managers):
        checks.check_user(name)
    if not data.budget:
        raise BadInput("`budget` is empty. Name one, such as language/eval.")
    takes, bare = _FIELDS_OF_VERB.get(data.verb, ()), ChangeRequest(data.verb, data.budget)
    given = [f for f in (*_SETTINGS, *_PEOPLE, "to") if getattr(data, f) != getattr(bare, f)]
    if unexpected := next((field for field in given if field not in takes), None):
        raise BadInput(f"`{data.verb}` takes no `{unexpected}`. Make that a change of its own.")
    if takes and not given and data.verb is not Verb.CREATE:
        raise BadInput(f"that would change nothing. Give one of: {', '.join(takes)}.")
    if (data.weight or 0) > LARGEST_NUMBER:  # No cluster.toml could hold it.
        raise BadInput(f"`weight` is {data.weight:g}. Use a plain number, such as 50.")
    if data.pool is not None and data.weight is None:
        raise BadInput("`pool` says where a weight applies. Give a `weight` too.")


def _caps(data: CapsRequest) -> Caps:
    for field in ("max_gpus", "max_queued", "max_gpu_hours"):
        checks.check_range(field, getattr(data, field) or 0, most=LARGEST_SETTING)
    caps, period = Caps(data.max_gpus, data.max_queued, data.max_gpu_hours), data.period
    return caps if period is None else replace(caps, period=checks.duration("period", period) or 0)


class BudgetEditor:
    """Makes, lists and calls off changes on behalf of one caller."""

    def __init__(self, backend: Backend, token: TokenView, admins: set[str]) -> None:
        self._backend, self._token, self._state = backend, token, backend.cluster.config_state
        self._scope = SubtreeScope(self._state, admins, token.user, managed_subtrees(token))

    @classmethod
    async def of(cls, backend: Backend, token: TokenView) -> "BudgetEditor":
        return cls(backend, token, await backend.administrators())

    def planned(self, subtree: str) -> list[PlannedChange]:
        plans = sorted(self._state.plans.values(), key=lambda plan: (plan.start, plan.number))
        return [self._view(plan) for plan in plans if is_within(plan.change.budget, subtree)]

    async def change(self, event: e.BudgetChanged) -> ChangeResult:
        change, start = event.change, max(self._backend.follower.now(), event.start or 0)
        proposed = d.PlanChange(
            0, change, start, event.until, event.by, c.ManagersNote(event.reason)
        )
        if refusal := self._scope.refusal(proposed):
            raise Forbidden(refusal)
        self._require_known_people(change)
        decision, notes = await self.send(event)
        number = decision.number if isinstance(decision, d.PlanChange) else None
        proposed = replace(proposed, number=number or 0)
        others = [plan for plan in self._state.plans.values() if plan.number != number]
        notes = (*_overlaps(proposed, others), *self._outliving_plans(proposed, others), *notes)
        is_new = not isinstance(decision, d.Refuse)
        return ChangeResult(describe_change(change), is_new, number, notes)

    async def call_off(self, number: int, reason: str) -> ChangeResult:
        if number not in self._state.plans:
            await self._backend.follower.sync()  # Another API may have accepted it a moment ago.
        if not 0 < number <= self._state.last_plan:
            raise NotFound(f"there is no change {number}. See `tenure budget changes`.")
        if (plan := self._state.plans.get(number)) is None:  # It is already over.
            return ChangeResult(f"call off change {number}", changed=False, number=number)
        if refusal := self._scope.refusal_to_call_off(plan):
            raise Forbidden(refusal)
        await self._backend.writer.send(e.ChangeCalledOff(number, self._token.user, reason))
        return ChangeResult(f"call off {_describe(plan)}", changed=True, number=number)

    async def send(self, event: e.Event) -> tuple[d.Decision, tuple[str, ...]]:
        """Send an event, and return its decision with a note on each plan that it orphans.

        A plan is orphaned when its author loses the right to make it.
        """
        before = {plan.number for plan in self._orphans()}
        decision, *_ = await self._backend.writer.send(event)
        orphans = [plan for plan in self._orphans() if plan.number not in before]
        return decision, tuple([await self._handle_orphan(plan) for plan in orphans])

    async def _handle_orphan(self, plan: d.PlanChange) -> str:
        """Call off an orphaned plan where that is safe, and say what happened to it."""
        why = f"{plan.by} no longer has the right to make it"
        may_undo_another = plan.until is None and plan.change.verb in _UNDOING_VERBS
        if plan.number in self._state.begun or may_undo_another:
            return f"{_describe(plan)} stands, though {why}. Call it off if it should not."
        await self._backend.writer.send(e.ChangeCalledOff(plan.number, self._token.user, why))
        return f"{_describe(plan)} is called off: {why}."

    def _outliving_plans(self, proposed: d.PlanChange, plans: list[d.PlanChange]) -> Iterator[str]:
        """Warn of plans that will outlive a planned removal of a manager, or move of a budget."""
        for plan in plans if proposed.number else ():
            if _outlasts_author(plan, proposed) or self._scope.is_moved_out(plan, proposed):
                right = f"{plan.by}'s right to it"
                yield f"{_describe(plan)} outlasts {right}. Call it off if it should not."

    def _orphans(self) -> list[d.PlanChange]:
        return list(filter(self._scope.is_orphaned, self._state.plans.values()))

    def _require_known_people(self, change: BudgetChange) -> None:
        """Only an administrator may add a person whom the cluster does not know yet."""
        may_add_people = is_allowed(self._token, Action.CHANGE_PEOPLE, self._token.user)
        if may_add_people and change.verb is not Verb.REMOVE_PEOPLE:
            return
        for name in (*change.members, *change.managers):
            if name not in self._state.people:
                hint = did_you_mean(name, self._state.people)
                raise BadInput(
                    f"nobody is called {name!r}. {hint}See `tenure people list`. "
                    "An administrator can add people."
                )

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
            in_force=plan.number in self._state.begun,
            orphaned=self._scope.is_orphaned(plan),
            may_call_off=self._scope.refusal_to_call_off(plan) is None,
        )


def _overlaps(proposed: d.PlanChange, plans: list[d.PlanChange]) -> Iterator[str]:
    """Warn of overlapping settings. Of two temporary ones, the later to begin wins."""
    for plan in plans:
        pools = {plan.change.pool, proposed.change.pool} - {None}
        if len(pools) > 1 or not settings_in_common(proposed.change, plan.change):
            continue
        whose = f"{plan.by}'s {_describe(plan)}"
        if proposed.until is None and plan.start <= proposed.start < (plan.until or 0):
            yield f"{whose} overrides this one, which takes effect once that ends."
        elif proposed.start < plan.start < (proposed.until or plan.start + 1):
            yield f"{whose} begins later, and would take this one's place."


def _outlasts_author(plan: d.PlanChange, ending: d.PlanChange) -> bool:
    change = ending.change
    is_theirs = plan.by in change.managers and is_within(plan.change.budget, change.budget)
    is_late = (plan.until or plan.start) > ending.start
    return change.verb is Verb.REMOVE_PEOPLE and is_theirs and is_late


def _describe(plan: d.PlanChange) -> str:
    return f"change {plan.number} ({describe_change(plan.change)})"
