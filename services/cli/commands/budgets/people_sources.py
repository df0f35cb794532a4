"""Where a list of people comes from: a spreadsheet, or this machine's Unix groups."""

import grp
import pwd
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.http.people import PersonEntry
from tenure.schemas.system.table_files import TableFile
from tenure.schemas.wording import did_you_mean

COLUMNS = ("user", "budgets")
OPTIONAL_COLUMNS = ("account", "default", "manages")
ALIASES = {
    **dict.fromkeys(("username", "user_name", "login"), "user"),
    "budget": "budgets",
    "default_budget": "default",
    "unix_account": "account",
}


def read_people(path: Path, known: Collection[str]) -> list[PersonEntry]:
    """`known` are the budgets. A person may have several rows."""
    table = TableFile(path, COLUMNS, OPTIONAL_COLUMNS, ALIASES)
    people: dict[str, PersonEntry] = {}
    for user, budgets, account, default, manages in table:
        name = table.text("user", user)
        try:
            if name.startswith("#"):
                raise BadInput("comments are not allowed. Remove the row, or its #.")
            own, managed, first = (_budgets_in(cell, known) for cell in (budgets, manages, default))
            if not (own or managed or first or account.strip()):  # such as a line of totals
                raise BadInput(f"{name[:40]!r} has no budget. Give one, or remove the row.")
            if first[1:]:
                raise BadInput("the column `default` names several budgets. Keep one.")
            entry = PersonEntry(name, account.strip(), own, managed, "".join(first))
            people[name] = _joined(people.get(name, entry), entry)
        except BadInput as error:
            raise table.fault(f"{error} Nobody was imported.") from None
    if not people:
        raise BadInput(f"{path} lists nobody. Add a row for each person.")
    return list(people.values())


def people_in_groups(pairs: Iterable[str], known: Collection[str]) -> list[PersonEntry]:
    """Each pair is GROUP=BUDGET. A person's first group gives their default."""
    people: dict[str, PersonEntry] = {}
    for pair in pairs:
        group, _, budget = pair.partition("=")
        budgets = _budgets_in(budget or group, known)
        for name in _members_of(group):
            entry = PersonEntry(name, budgets=budgets)
            people[name] = _joined(people.get(name, entry), entry)
    return list(people.values())


def _members_of(name: str) -> list[str]:
    """A group's entry leaves out those whose primary group it is, so they are added."""
    try:
        group = grp.getgrnam(name)
    except (KeyError, ValueError):
        raise BadInput(f"this machine has no group {name!r}. See `getent group`.") from None
    first = (each.pw_name for each in pwd.getpwall() if each.pw_gid == group.gr_gid)
    if members := sorted({*group.gr_mem, *first}):
        return members
    raise BadInput(f"the group {name} has no members that this machine can list. Leave it out.")


def _budgets_in(cell: str, known: Collection[str]) -> tuple[str, ...]:
    budgets = tuple(_names(cell.strip(), known))
    if stray := next((each for each in budgets if each not in known), None):
        hint = did_you_mean(stray, known)
        raise BadInput(f"there is no budget {stray[:300]!r}. {hint}See `tenure budgets`.")
    return budgets


def _names(cell: str, known: Collection[str]) -> Iterator[str]:
    """A budget's own name may hold a comma or a space."""
    for part in [cell] if cell in known else map(str.strip, re.split(r"[,;|\r\n]", cell)):
        yield from [part] if part in known else part.split()


def _joined(one: PersonEntry, other: PersonEntry) -> PersonEntry:
    def agreed(column: str) -> str:
        values = sorted({getattr(one, column), getattr(other, column)} - {""})
        if values[1:]:
            raise BadInput(f"{one.name} has {' and '.join(values)} for {column}. Keep one.")
        return "".join(values)

    budgets = tuple(dict.fromkeys((*one.budgets, *other.budgets)))
    manages = tuple(dict.fromkeys((*one.manages, *other.manages)))
    return PersonEntry(one.name, agreed("account"), budgets, manages, agreed("default"))
