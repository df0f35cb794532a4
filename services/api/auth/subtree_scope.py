"""How far a manager's word reaches: inside their own subtree, and never against one from above.

What a subtree gets (its weight, caps, place, life and managers) is decided above it. What happens
inside it is its managers' to decide.
"""

from collections.abc import Collection, Iterator

from tenure.projections.state.config import ConfigState
from tenure.schemas.config.changes import BudgetChange, Verb, describe_change
from tenure.schemas.config.cluster import ROOT, is_within, parent_of
from tenure.schemas.decisions import PlanChange
from tenure.schemas.units import Millis

Subtrees = Collection[str]

SETTINGS = ("weight", "purpose", "order", "caps")


def is_decided_above(change: BudgetChange) -> bool:
    is_inward = change.verb in (Verb.SET, Verb.ADD_PEOPLE, Verb.REMOVE_PEOPLE)
    is_about_its_part = change.weight is not None or change.caps is not None
    return not is_inward or is_about_its_part or bool(change.managers)


def covering_subtree(subtrees: Subtrees, change: BudgetChange) -> str | None:
    """The largest of these subtrees that the whole change lies inside."""
    names = filter(None, (change.budget, change.to))
    places = [parent_of(name) if is_decided_above(change) else name for name in names]
    holding = (each for each in subtrees if all(is_within(place, each) for place in places))
    return min(holding, key=len, default=None)


def settings_in_common(one: BudgetChange, other: BudgetChange) -> list[str]:
    both = (name for name in SETTINGS if None not in (getattr(one, name), getattr(other, name)))
    return list(both) if one.budget == other.budget else []


class SubtreeScope:
    """One caller's, among everybody's. An administrator's subtree is the root."""

    def __init__(
        self, charter: ConfigState, admins: Collection[str], name: str, own: Subtrees
    ) -> None:
        self._charter, self._admins, self._name, self._own = charter, admins, name, own

    def refusal(self, asked: PlanChange) -> str | None:
        """A change for now is one that starts now."""
        if ROOT in self._own:
            return None
        return self._trespass(asked.change) or next(self._objections(asked), None)

    def refusal_to_call_off(self, plan: PlanChange) -> str | None:
        if trespass := self._trespass(plan.change):
            return trespass
        if self._is_from_above(plan.by, plan.change):
            return f"change {plan.number} was made from above, by {plan.by}. Ask them."
        return None

    def is_orphaned(self, plan: PlanChange) -> bool:
        return covering_subtree(self._subtrees_of(plan.by), plan.change) is None

    def is_carried_off(self, plan: PlanChange, move: PlanChange) -> bool:
        return _is_carried_off(self._subtrees_of(plan.by), plan, move)

    def _trespass(self, change: BudgetChange) -> str | None:
        if covering_subtree(self._own, change) is not None:
            return None
        who = f"{self._name} manages {', '.join(self._own) or 'no budget'}"
        if change.budget in self._own:
            return (
                f"{who}, and the weight, caps, place and managers of {change.budget} itself are "
                "decided above it. Ask a manager of its parent, or an administrator."
            )
        if change.to:
            return f"{who}, and a move must start and end in one subtree. Ask an administrator."
        return f"{who}, and {change.budget} is outside that. Ask one of its managers."

    def _objections(self, asked: PlanChange) -> Iterator[str]:
        change, plans = asked.change, self._charter.plans.values()
        for plan in plans:
            if _undoes(asked, plan) and self._is_from_above(plan.by, change):
                yield (
                    f"that would override change {plan.number} ({describe_change(plan.change)}), "
                    f"which {plan.by} made from above. Ask them to call it off."
                )
            if _is_carried_off(self._own, asked, plan):
                yield (
                    f"change {plan.number} ({describe_change(plan.change)}) would take that out "
                    f"of {self._name}'s subtree, where it would count too. Ask {plan.by}."
                )
            if self._outlasts_own_term(asked, plan):
                yield (
                    f"change {plan.number} ends {self._name}'s time as a manager before this one "
                    "starts or ends. Give earlier times, or ask a manager who stays."
                )
        closed = (each.name for each in self._charter.lasting.budgets if each.closed)
        for name in closed:
            is_touched = is_within(name, change.budget) and change.verb in (Verb.REOPEN, Verb.MOVE)
            edit = self._charter.edits.get(name)
            is_from_above = edit and self._is_from_above(edit.by, BudgetChange(Verb.CLOSE, name))
            if edit and is_from_above and (is_touched or is_within(change.budget, name)):
                yield f"{name} was closed from above, by {edit.by}. Ask them to reopen it."
        if self._name in change.managers and change.verb is not Verb.REMOVE_PEOPLE:
            yield f"{self._name} manages {change.budget} already. Name the others alone."

    def _outlasts_own_term(self, asked: PlanChange, plan: PlanChange) -> bool:
        ending = plan.change
        if ending.verb is not Verb.REMOVE_PEOPLE or self._name not in ending.managers:
            return False
        left = [each for each in self._own if not is_within(each, ending.budget)]
        return _end(asked) > plan.start and covering_subtree(left, asked.change) is None

    def _is_from_above(self, author: str, change: BudgetChange) -> bool:
        own, theirs = (
            covering_subtree(self._own, change),
            covering_subtree(self._subtrees_of(author), change),
        )
        return own is not None and theirs is not None and len(theirs) < len(own)

    def _subtrees_of(self, name: str) -> Subtrees:
        person = self._charter.people.get(name)
        return (ROOT,) if name in self._admins else person.manages if person else ()


def _undoes(asked: PlanChange, plan: PlanChange) -> bool:
    mine, theirs = asked.change, plan.change
    is_around = is_within(theirs.budget, mine.budget) or is_within(_place(theirs), mine.budget)
    if mine.verb in (Verb.MOVE, Verb.CLOSE) and is_around:
        return True
    if mine.verb in (Verb.CREATE, Verb.MOVE) and _place(mine) == _place(theirs):
        return True
    if {*mine.members} & {*theirs.members} or {*mine.managers} & {*theirs.managers}:
        return is_within(mine.budget, theirs.budget) or is_within(theirs.budget, mine.budget)
    is_meanwhile = max(asked.start, plan.start) <= min(_end(asked), _end(plan))
    return is_meanwhile and (_dilutes(mine, theirs) or _lies_over(asked, theirs))


def _is_carried_off(subtrees: Subtrees, asked: PlanChange, plan: PlanChange) -> bool:
    """A budget that leaves a subtree takes its weight, caps, managers and plans along."""
    mine, move = asked.change, plan.change
    is_theirs_now = covering_subtree(subtrees, BudgetChange(Verb.CLOSE, move.budget)) is not None
    if (
        move.verb is not Verb.MOVE
        or not is_theirs_now
        or covering_subtree(subtrees, move) is not None
    ):
        return False
    is_inside = is_within(mine.budget, move.budget) or is_within(_place(mine), move.budget)
    is_late = is_inside and _end(asked) >= plan.start
    return is_late or (mine.budget == move.budget and is_decided_above(mine))


def _lies_over(asked: PlanChange, theirs: BudgetChange) -> bool:
    """A lasting setting lies under one with an end, unless it is a single pool's."""
    is_on_top = asked.until is not None or asked.change.pool not in (None, theirs.pool)
    return is_on_top and bool(settings_in_common(asked.change, theirs))


def _dilutes(mine: BudgetChange, theirs: BudgetChange) -> bool:
    """A weight means something only beside its siblings'."""
    is_weighty = mine.weight is not None or mine.verb in (Verb.CREATE, Verb.MOVE)
    is_sibling = parent_of(_place(mine)) == parent_of(theirs.budget)
    return is_weighty and theirs.weight is not None and is_sibling and mine.budget != theirs.budget


def _place(change: BudgetChange) -> str:
    return change.to or change.budget


def _end(plan: PlanChange) -> Millis:
    return plan.until or plan.start
