"""What a provider's claims make of a person: their name, Unix account, budgets and roles."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tenure.projections.state.cluster import Cluster
from tenure.schemas.config.changes import FromGroups, Person
from tenure.schemas.config.sign_in import SignInSettings
from tenure.schemas.http.people import Role
from tenure.services.api.errors import Forbidden
from tenure.services.policy.handlers.people import person_named

# Only ASCII, so that no name looks like another. None begins as an option or a number would.
_NAME = re.compile(r"[A-Za-z_][\w.@+-]{0,127}", re.ASCII)


class Standing(NamedTuple):
    """The first of the `roles` is the default. With none, the person may not use the cluster."""

    person: Person
    roles: tuple[Role, ...]


def standing_of(cluster: Cluster, user: str, claims: Mapping[str, Any]) -> Standing:
    """Budgets that came from groups follow the groups. Those that people gave by hand stay."""
    settings, known = cluster.config.sign_in, person_named(cluster, user)
    groups, budgets = _groups(settings, claims), cluster.config.budgets
    old = known.from_groups or FromGroups()
    new = FromGroups(
        tuple(each.name for each in budgets if groups.intersection(each.member_groups)),
        tuple(each.name for each in budgets if groups.intersection(each.manager_groups)),
        is_admin=not groups.isdisjoint(settings.admin_groups),
    )
    claim = settings.account_claim
    person = Person(
        user,
        name_in(settings, claims, claim) if claim else known.account,
        _updated(known.budgets, old.budgets, new.budgets),
        _updated(known.manages, old.manages, new.manages),
        new,
    )
    grounds = {
        Role.ADMIN: new.is_admin,
        Role.RESEARCHER: person.budgets or person.manages,
        Role.OPERATOR: groups.intersection(settings.operator_groups),
        Role.AUDITOR: groups.intersection(settings.auditor_groups),
    }
    if new.is_admin:
        return Standing(person, tuple(grounds))
    return Standing(person, tuple(role for role, ground in grounds.items() if ground))


def name_in(settings: SignInSettings, claims: Mapping[str, Any], claim: str) -> str:
    """The name of a person or an account, without the site's domain."""
    if not isinstance(name := _value(claims, claim), str):
        raise Forbidden(
            f"the provider gives no {claim} for you. Ask an operator to have it sent, or to name "
            "another claim in [sign_in]."
        )
    if claim == "email" and claims.get("email_verified", True) not in (True, "true"):
        raise Forbidden("the provider has not verified your email address. Verify it there.")
    if settings.domain and "@" in name:
        name, _, domain = name.partition("@")
        if domain.lower() != settings.domain.lower():
            raise Forbidden(f"your {claim} is not at {settings.domain}. Sign in with one that is.")
    if not _NAME.fullmatch(name):
        raise Forbidden(
            f"your {claim} is {name[:40]!r}, which cannot be a name here. Ask an operator to name "
            "another claim in [sign_in]."
        )
    return name


def _groups(settings: SignInSettings, claims: Mapping[str, Any]) -> set[str]:
    """Providers leave out an empty list, and some give a single group as text."""
    value = _value(claims, settings.groups_claim)
    return {each for each in (value if isinstance(value, list) else [value]) if type(each) is str}


def _value(claims: Mapping[str, Any], name: str) -> object:
    """A name with dots may also be a path, such as realm_access.roles."""
    if name in claims:
        return claims[name]
    first, _, rest = name.partition(".")
    return _value(inner, rest) if isinstance(inner := claims.get(first), dict) else None


def _updated(held: tuple[str, ...], old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    """The order is kept, since the first is the default budget."""
    kept = (each for each in held if each in new or each not in old)
    return tuple(dict.fromkeys((*kept, *new)))
