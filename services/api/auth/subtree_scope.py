"""Decides which budget changes a manager may make.

A manager acts only inside their own subtree, and may not override a change by someone above them. A
subtree's own weight, caps, position, existence and managers are decided from above, by a manager of
its parent. Its own managers decide everything inside it.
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
    """Whether the change is for a manager of the budget's parent to make."""
    is_internal = change.verb in (Verb.SET, Verb.ADD_PEOPLE, Verb.REMOVE_PEOPLE)
    changes_share = change.weight is not None or change.caps is not None
    return not is_internal or changes_share or bool(change.managers)


def covering_subtree(subtrees: Subtrees, change: BudgetChange) -> str | None:
    """The largest of these subtrees that contains the whole change, or None."""
    names = filter(None, (change.budget, change.to))
    places = [parent_of(name) if is_decided_above(change) else name for name in names]
    covering = (each for each in subtrees if all(is_within(place, each) for place in places))
    return min(covering, key=len, default=None)


def settings_in_common(one: BudgetChange, other: BudgetChange) -> list[str]:
    both = (name for name in SETTINGS if None not in (getattr(one, name), getattr(other, name)))
    return list(both) if one.budget == other.budget else []


class SubtreeScope:
    """What the user `name`, who manages `own`, may change. An administrator's is the root."""

    def __init__(
        self, state: ConfigState, admins: Collection[str], name: str, own: Subtrees
    ) -> None:
        self._state, self._admins, self._name, self._own = state, admins, name, own

    def refusal(self, proposed: PlanChange) -> str | None:
        """Why the user may not make this change, or None. An immediate one starts now."""
        if ROOT in self._own:
            return None
        return self._out_of_scope(proposed.change) or next(self._objections(proposed), None)

    def refusal_to_call_off(self, plan: PlanChange) -> str | None:
        if out_of_scope := self._out_of_scope(plan.change):
            return out_of_scope
        if self._is_from_above(plan.by, plan.change):
            return f"change {plan.number} was made from above, by {plan.by}. Ask them."
        return None

    def is_orphaned(self, plan: PlanChange) -> bool:
        """Whether the plan's author has lost the right to make it."""
        return covering_subtree(self._subtrees_of(plan.by), plan.change) is None

    def is_moved_out(self, plan: PlanChange, move: PlanChange) -> bool:
        return _is_moved_out(self._subtrees_of(plan.by), plan, move)

    def _out_of_scope(self, change: BudgetChange) -> str | None:
        if covering_subtree(self._own, change) is not None:
            return None
        who = f"{self._name} manages {', '.join(self._own) or 'no budget'}"
        if change.budget in self._own:
            return (
                f"{who}, and the weight, caps, position and managers of {change.budget} itself are "
                "decided above it. Ask a manager of its parent, or an administrator."
            )
        if change.to:
            return f"{who}, and a move must start and end in one subtree. Ask an administrator."
        return f"{who}, and {change.budget} is outside that. Ask one of its managers."

    def _objections(self, proposed: PlanChange) -> Iterator[str]:
        """The reasons to refuse a change that does lie inside the user's subtree."""
        change, plans = proposed.change, self._state.plans.values()
        for plan in plans:
            if _undoes(proposed, plan) and self._is_from_above(plan.by, change):
                yield (
                    f"that would override change {plan.number} ({describe_change(plan.change)}), "
                    f"which {plan.by} made from above. Ask them to call it off."
                )
            if _is_moved_out(self._own, proposed, plan):
                yield (
                    f"change {plan.number} ({describe_change(plan.change)}) moves the budget out "
                    f"of {self._name}'s subtree, and this change would go with it. Ask {plan.by}."
                )
            if self._outlasts_own_term(proposed, plan):
                yield (
                    f"change {plan.number} ends {self._name}'s time as a manager before this one "
                    "starts or ends. Give earlier times, or ask a manager who stays."
                )
        closed = (each.name for each in self._state.lasting.budgets if each.closed)
        for name in closed:
            is_touched = is_within(name, change.budget) and change.verb in (Verb.REOPEN, Verb.MOVE)
            edit = self._state.edits.get(name)
            is_from_above = edit and self._is_from_above(edit.by, BudgetChange(Verb.CLOSE, name))
            if edit and is_from_above and (is_touched or is_within(change.budget, name)):
                yield f"{name} was closed from above, by {edit.by}. Ask them to reopen it."
        if self._name in change.managers and change.verb is not Verb.REMOVE_PEOPLE:
            yield f"{self._name} manages {change.budget} already. Name only the others."

    def _outlasts_own_term(self, proposed: PlanChange, plan: PlanChange) -> bool:
        """Whether `plan` removes the user as a manager before their change is over."""
        ending = plan.change
        if ending.verb is not Verb.REMOVE_PEOPLE or self._name not in ending.managers:
            return False
        left = [each for each in self._own if not is_within(each, ending.budget)]
        return _end(proposed) > plan.start and covering_subtree(left, proposed.change) is None

    def _is_from_above(self, author: str, change: BudgetChange) -> bool:
        """Whether `author` has the right to this change through a larger subtree."""
        own = covering_subtree(self._own, change)
        theirs = covering_subtree(self._subtrees_of(author), change)
        return own is not None and theirs is not None and len(theirs) < len(own)

    def _subtrees_of(self, name: str) -> Subtrees:
        person = self._state.people.get(name)
        return (ROOT,) if name in self._admins else person.manages if person else ()


def _undoes(proposed: PlanChange, plan: PlanChange) -> bool:
    """Whether the proposed change would cancel out or interfere with the planned one."""
    mine, theirs = proposed.change, plan.change
    contains_theirs = any(is_within(n, mine.budget) for n in (theirs.budget, _final_name(theirs)))
    if mine.verb in (Verb.MOVE, Verb.CLOSE) and contains_theirs:
        return True
    if mine.verb in (Verb.CREATE, Verb.MOVE) and _final_name(mine) == _final_name(theirs):
        return True
    if {*mine.members} & {*theirs.members} or {*mine.managers} & {*theirs.managers}:
        return is_within(mine.budget, theirs.budget) or is_within(theirs.budget, mine.budget)
    overlaps_in_time = max(proposed.start, plan.start) <= min(_end(proposed), _end(plan))
    return overlaps_in_time and (_dilutes(mine, theirs) or _overrides(proposed, theirs))


def _is_moved_out(subtrees: Subtrees, proposed: PlanChange, plan: PlanChange) -> bool:
    """Whether `plan` moves a budget out of `subtrees`, and would take `proposed` with it.

    A budget that moves keeps its weight, caps, managers and plans.
    """
    mine, move = proposed.change, plan.change
    is_theirs_now = covering_subtree(subtrees, BudgetChange(Verb.CLOSE, move.budget)) is not None
    leaves = move.verb is Verb.MOVE and covering_subtree(subtrees, move) is None
    if not (is_theirs_now and leaves):
        return False
    is_inside = is_within(mine.budget, move.budget) or is_within(_final_name(mine), move.budget)
    is_late = is_inside and _end(proposed) >= plan.start
    return is_late or (mine.budget == move.budget and is_decided_above(mine))


def _overrides(proposed: PlanChange, theirs: BudgetChange) -> bool:
    """A temporary setting overrides a lasting one, and a pool's own overrides the common one."""
    takes_precedence = proposed.until is not None or proposed.change.pool not in (None, theirs.pool)
    return takes_precedence and bool(settings_in_common(proposed.change, theirs))


def _dilutes(mine: BudgetChange, theirs: BudgetChange) -> bool:
    """A weight is relative, so changing or adding a sibling changes what it is worth."""
    adds_weight = mine.weight is not None or mine.verb in (Verb.CREATE, Verb.MOVE)
    is_sibling = parent_of(_final_name(mine)) == parent_of(theirs.budget)
    return adds_weight and theirs.weight is not None and is_sibling and mine.budget != theirs.budget


def _final_name(change: BudgetChange) -> str:
    """The budget's name after the change."""
    return change.to or change.budget


def _end(plan: PlanChange) -> Millis:
    return plan.until or plan.start
