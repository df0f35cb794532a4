"""What a new kind of decision needs. Each of these tests names a place that was forgotten."""

from typing import get_args

from tenure.projections.state.transitions import _TRANSITIONS
from tenure.schemas import decisions, events
from tenure.schemas.frozen import Tagged
from tenure.services.policy.handlers.dispatch import _HANDLERS

KINDS = get_args(decisions.Decision)


def test_each_kind_is_in_a_union_and_says_why():
    package = decisions.__name__
    kinds = {*Tagged.__subclasses__(), *decisions.Explained.__subclasses__()}
    defined = {kind for kind in kinds if kind.__module__.startswith(package)}
    assert defined - {decisions.Explained} == set(KINDS), "End its module's union with it."
    assert [kind for kind in KINDS if "why" not in kind.__struct_fields__] == [decisions.Refuse]


def test_the_folds_apply_each_kind():
    assert set(KINDS) - _TRANSITIONS.keys() == set(), "Apply it in state/transitions.py."


def test_the_core_answers_each_kind_of_event():
    """One that it could not answer would stop every leader that read it."""
    defined = {kind for kind in Tagged.__subclasses__() if kind.__module__ == events.__name__}
    history = defined - set(get_args(events.UsageEvent))
    assert history == set(get_args(events.Event)), "Add it to its topic's union."
    assert history - _HANDLERS.keys() == set(), "Answer it in policy/handlers/dispatch.py."
