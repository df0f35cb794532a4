"""What the journal says of a person, which is all that gives their tokens a budget or a subtree."""

from collections.abc import Iterable
from difflib import get_close_matches

from msgspec.structs import replace

from tenure.projections.folds.cluster import Cluster
from tenure.schemas.api import Role, TokenView
from tenure.schemas.config import is_within
from tenure.schemas.delegation import Person
from tenure.schemas.delegation_views import PersonView

PERSONAL_ROLES = (Role.RESEARCHER, Role.MANAGER)  # Which of them it is follows from the person.


def person_named(cluster: Cluster, name: str) -> Person:
    """Without any budget that is gone. A stranger has none."""
    person, known = cluster.charter.people.get(name) or Person(name), cluster.queue_orders
    budgets = tuple(each for each in person.budgets if each in known)
    manages = tuple(each for each in person.manages if each in known)
    return Person(name, person.account, budgets, manages)


def account_of(cluster: Cluster, name: str) -> str:
    return person_named(cluster, name).account or name


def as_of_now(token: TokenView, cluster: Cluster) -> TokenView:
    """A host and a run are no people, whatever their names."""
    if token.role is Role.AGENT or token.job is not None:
        return token
    person = person_named(cluster, token.user)
    if token.role not in PERSONAL_ROLES:
        return replace(token, budgets=person.budgets if token.role is Role.ADMIN else ())
    role = Role.MANAGER if person.manages else Role.RESEARCHER
    return replace(token, role=role, budgets=person.budgets, manages=person.manages)


def open_leaves(cluster: Cluster, subtrees: Iterable[str]) -> Iterable[str]:
    for subtree in subtrees:
        within = (leaf for leaf in cluster.leaves if is_within(leaf, subtree))
        yield from (leaf for leaf in within if leaf not in cluster.closed)


def default_budget(cluster: Cluster, person: Person) -> str | None:
    """If all theirs are closed it is the first, so that the policy's refusal says so."""
    own = (*person.budgets, *person.manages)
    return next(iter(open_leaves(cluster, own)), own[0] if own else None)


def person_view(cluster: Cluster, person: Person) -> PersonView:
    account, default = person.account or person.name, default_budget(cluster, person)
    return PersonView(person.name, account, person.budgets, person.manages, default)


def close_to(name: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {each!r}?" for each in get_close_matches(name, list(known), 1))
