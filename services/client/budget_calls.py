"""The calls that change budgets and people, as dialogues."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from tenure.schemas.errors import BadInput
from tenure.schemas.http import budgets as v
from tenure.schemas.http.people import (
    Departure,
    Me,
    PeopleRequest,
    PeopleResult,
    PersonEntry,
    PersonView,
)
from tenure.services.client.cluster_calls import Moment, unix_time
from tenure.services.client.dialogue import Dialogue, ask, request
from tenure.services.client.submission import Duration, in_seconds


def me() -> Dialogue[Me]:
    """The caller's budgets and default, and what they may do."""
    return ask(request("GET", "me"), Me)


def change_budget(
    verb: str,
    budget: str,
    *,
    reason: str = "",
    start: Moment | None = None,
    until: Moment | None = None,
    **details: Any,
) -> Dialogue[v.ChangeResult]:
    """Change one budget: now or from `start`, for good or until `until`.

    `verb` is create, set, move, close, reopen, add_people or remove_people. The details are
    `weight`, `pool`, `purpose`, `order`, `caps`, `to`, `members` and `managers`.
    """
    times = {"start": start, "until": until}
    fields = {name: unix_time(moment) for name, moment in times.items() if moment is not None}
    try:
        named = {"verb": verb, "budget": budget, "reason": reason}
        asked = msgspec.convert(named | fields | details, v.ChangeRequest)
    except msgspec.ValidationError as fault:
        raise BadInput(f"that is no change to a budget: {fault}.") from None
    if asked.weight is not None and not 0 <= asked.weight < float("inf"):  # JSON would drop it.
        raise BadInput(f"the weight is {asked.weight:g}. Use a number from 0 up.")
    return ask(request("POST", "budgets/changes", asked), v.ChangeResult, once=True)


def planned_changes(budget: str | None = None) -> Dialogue[list[v.PlannedChange]]:
    """The changes that are still to come or still to end, everywhere or in one subtree."""
    return ask(request("GET", "budgets/changes", budget=budget), list[v.PlannedChange])


def call_off(change: int, reason: str = "") -> Dialogue[v.ChangeResult]:
    """Take back a planned change, or end one early."""
    path = f"budgets/changes/{int(change)}/call-off"
    return ask(request("POST", path, reason=reason or None), v.ChangeResult)


def past_changes(budget: str | None = None, limit: int = 200) -> Dialogue[list[v.PastChange]]:
    """Who changed what and why, newest first. A budget that moved has its past with it."""
    return ask(request("GET", "budgets/history", budget=budget, limit=limit), list[v.PastChange])


def configuration() -> Dialogue[v.ConfigView]:
    """The file as last applied, what managers have made of it, and its version."""
    return ask(request("GET", "config"), v.ConfigView)


def apply(config: str, file: str, version: int, reason: str = "") -> Dialogue[v.ChangeResult]:
    """Replace this version of the lasting configuration by one that was merged from `file`.

    Each is the text of a cluster.toml.
    """
    asked = v.ApplyRequest(config, file, version, reason)
    return ask(request("POST", "config", asked), v.ChangeResult)


def people(budget: str | None = None) -> Dialogue[list[PersonView]]:
    """Everybody, or those who have a part in one budget."""
    return ask(request("GET", "people", budget=budget), list[PersonView])


def import_people(
    people: Sequence[PersonEntry],
    *,
    replace: bool = False,
    tokens: bool = False,
    lifetime: Duration | None = None,
    dry_run: bool = False,
    reason: str = "",
) -> Dialogue[PeopleResult]:
    """Bring in all of these, or none. With `tokens`, each who has none gets one."""
    asked = PeopleRequest(tuple(people), replace, tokens, in_seconds(lifetime), dry_run, reason)
    return ask(request("POST", "people", asked), PeopleResult, once=tokens)


def remove_person(
    name: str, *, jobs: Literal["cancel", "keep"] | None = None, reason: str = ""
) -> Dialogue[Departure]:
    """Revoke their tokens and delete their saved shells. If they have jobs, `jobs` is needed."""
    asked = request("POST", "people/remove", name=name, jobs=jobs, reason=reason or None)
    return ask(asked, Departure, once=True)
