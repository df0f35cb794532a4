"""The ledger of a pool, across a change of weights."""

from tenure.projections.fair_share.ledger import FairShareLedger
from tenure.schemas.config.cluster import Budget
from tenure.schemas.units import DAY, HOUR


def tree(x, y):
    return Budget("a", 1.0), Budget("a/x", x), Budget("a/y", y)


def test_an_inherited_past_counts_in_the_standing_and_not_in_what_was_due():
    ledger = FairShareLedger(tree(1.0, 0.0), 7 * DAY)
    ledger.set_capacity(1, 0)
    ledger.configure(tree(0.0, 1.0), 7 * DAY, 2 * HOUR)
    team, old, new = (ledger.accounts[name] for name in ("a", "a/x", "a/y"))
    assert new.due.history(3 * HOUR) == team.due.history(3 * HOUR)
    assert [each.due_seconds(3 * HOUR) for each in (team, old, new)] == [10800, 7200, 3600]
