"""What the journal says of a person: their budgets, and the one that their jobs go to."""

from collections.abc import Iterable

from tenure.projections.state.cluster import Cluster
from tenure.schemas.config.changes import Person
from tenure.schemas.config.cluster import is_within


def person_named(cluster: Cluster, name: str) -> Person:
    """Leaves out budgets that no longer exist. An unknown name has no budgets."""
    person, known = cluster.config_state.people.get(name) or Person(name), cluster.queue_orders
    budgets = tuple(each for each in person.budgets if each in known)
    manages = tuple(each for each in person.manages if each in known)
    return Person(name, person.account, budgets, manages, person.from_groups)


def open_leaves(cluster: Cluster, subtrees: Iterable[str]) -> Iterable[str]:
    for subtree in subtrees:
        within = (leaf for leaf in cluster.leaves if is_within(leaf, subtree))
        yield from (leaf for leaf in within if leaf not in cluster.closed)


def default_budget(cluster: Cluster, person: Person) -> str | None:
    """If all theirs are closed it is the first, so that the refusal says so."""
    own = (*person.budgets, *person.manages)
    return next(iter(open_leaves(cluster, own)), own[0] if own else None)
