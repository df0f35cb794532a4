"""The routes that show the caller's rights, and list, import and remove people."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from litestar import get, post
from litestar.params import FromQuery, JSONBody
from msgspec.structs import replace

from tenure.projections.sql.store.secrets import Owner, Scope
from tenure.projections.state.cluster import Cluster
from tenure.schemas.config.changes import FromGroups, Person, is_valid_name
from tenure.schemas.config.cluster import ROOT, is_within, parent_of
from tenure.schemas.errors import BadInput
from tenure.schemas.events import CancelRequested, PeopleChanged
from tenure.schemas.http.people import (
    Departure,
    Me,
    PeopleRequest,
    PeopleResult,
    PersonEntry,
    PersonView,
    Role,
    TokenRequest,
)
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.schemas.wording import did_you_mean, plural
from tenure.services.api.auth.roles import RIGHTS, Action, managed_subtrees
from tenure.services.api.budgets.changes import MAX_PEOPLE_AT_ONCE, BudgetEditor
from tenure.services.api.checks import check_lifetime, check_text, check_user
from tenure.services.api.request import ApiRequest
from tenure.services.policy.handlers.people import default_budget, open_leaves, person_named

ERRORS_LISTED = 10


@get("/me", action=Action.LOOK)
async def who_am_i(request: ApiRequest) -> Me:
    """Get the caller, and what they may do."""
    cluster, token = request.backend.cluster, request.user
    person = person_view(cluster, person_named(cluster, token.user))
    own = (ROOT,) if token.role is Role.ADMIN else (*token.budgets, *token.manages)
    names = [budget.name for budget in cluster.config.budgets]

    def is_managed(budget: str) -> bool:
        return any(is_within(budget, subtree) for subtree in managed_subtrees(token))

    return Me(
        *(person.name, person.account, token.budgets, token.manages, person.default),
        role=token.role,
        token=token.id,
        expires=token.expires,
        may={act.name.lower(): reach.name.lower() for act, reach in RIGHTS[token.role].items()},
        may_submit_to=tuple(dict.fromkeys(open_leaves(cluster, own))),
        may_manage=tuple(filter(is_managed, names)),
        may_change=tuple(name for name in names if is_managed(parent_of(name))),
    )


@get("/people", action=Action.LOOK)
async def list_people(request: ApiRequest, budget: FromQuery[str] = ROOT) -> list[PersonView]:
    """List people by name.

    With `budget`, list only the members and managers of that budget, its ancestors and its subtree.
    """
    cluster = request.backend.cluster
    people = (person_named(cluster, name) for name in sorted(cluster.config_state.people))
    return [
        person_view(cluster, person)
        for person in people
        if budget == ROOT
        or any(
            is_within(own, budget) or is_within(budget, own)
            for own in (*person.budgets, *person.manages)
        )
    ]


def person_view(cluster: Cluster, person: Person) -> PersonView:
    account, default = person.account or person.name, default_budget(cluster, person)
    return PersonView(person.name, account, person.budgets, person.manages, default)


@post("/people", action=Action.CHANGE_PEOPLE, status_code=200)
async def import_people(request: ApiRequest, data: JSONBody[PeopleRequest]) -> PeopleResult:
    """Add people, or update those who exist. Either all of them are changed, or none."""
    backend, token = request.backend, request.user
    cluster, known = backend.cluster, backend.cluster.config_state.people
    _check_import(cluster, data)
    people = [merged_person(cluster, entry, data.replace) for entry in data.people]
    changing = tuple(each for each in people if known.get(each.name) != each)
    with_token = {each.user for each in await backend.tokens.all() if not each.role.is_for_hosts}
    result = PeopleResult(
        added=tuple(person_view(cluster, each) for each in changing if each.name not in known),
        changed=tuple(person_view(cluster, each) for each in changing if each.name in known),
        unchanged=tuple(each.name for each in people if known.get(each.name) == each),
        tokenless=tuple(each.name for each in people if each.name not in with_token),
    )
    if data.dry_run:
        return result
    event = PeopleChanged(changing, token.user, reason=data.reason)
    _, notes = await (await BudgetEditor.of(backend, token)).send(event)
    # Tokens are made last, and only for those who have none, so the import is safe to repeat.
    wanted = [
        TokenRequest(name, lifetime=data.lifetime, renewable=data.renewable)
        for name in result.tokenless
    ]
    tokens = await backend.tokens.create_all(wanted, token.user) if data.tokens else []
    await backend.token_history.record()
    return replace(result, tokens=tuple(tokens), notes=notes)


def merged_person(cluster: Cluster, entry: PersonEntry, replacing: bool = False) -> Person:
    """The person after `entry` is applied. `replacing` drops the budgets that they had."""
    known = person_named(cluster, entry.name)
    kept = Person(entry.name) if replacing else known
    budgets = filter(None, (entry.default, *kept.budgets, *entry.budgets))
    manages = tuple(dict.fromkeys((*kept.manages, *entry.manages)))
    account = entry.account or known.account
    return Person(entry.name, account, tuple(dict.fromkeys(budgets)), manages, known.from_groups)


def _check_import(cluster: Cluster, data: PeopleRequest) -> None:
    check_text("reason", data.reason)
    check_lifetime(data.lifetime, data.renewable)
    if len(data.people) > MAX_PEOPLE_AT_ONCE:
        raise BadInput(f"that is over {MAX_PEOPLE_AT_ONCE:,} people. Import fewer at a time.")
    if errors := list(_import_errors(cluster, data.people)):
        more = [f"and {len(errors) - ERRORS_LISTED:,} more."] if errors[ERRORS_LISTED:] else []
        raise BadInput(" ".join(["nobody was imported.", *errors[:ERRORS_LISTED], *more]))


def _import_errors(cluster: Cluster, entries: Sequence[PersonEntry]) -> Iterator[str]:
    unknown_budgets: dict[str, str] = {}
    for entry in entries:
        for text in {entry.name, entry.account or entry.name}:
            if not is_valid_name(text):
                yield f"{text[:40]!r} is not a valid name for a person or an account."
        for budget in (*entry.budgets, *entry.manages, *filter(None, [entry.default])):
            if not budget or budget not in cluster.queue_orders:
                unknown_budgets.setdefault(budget[:300], entry.name[:40])
    for number, (budget, name) in enumerate(unknown_budgets.items()):
        hint = did_you_mean(budget, cluster.queue_orders) if number < ERRORS_LISTED else ""
        yield f"{name} is given {budget!r}, which is not a budget. {hint}".rstrip()
    counts = Counter(entry.name for entry in entries)
    yield from (f"{name[:40]} is listed twice." for name, count in counts.items() if count > 1)


@post("/people/remove", action=Action.CHANGE_PEOPLE, status_code=200)
async def remove_person(
    request: ApiRequest,
    name: FromQuery[str],
    jobs: FromQuery[Literal["cancel", "keep"] | None] = None,
    reason: FromQuery[str] = "",
) -> Departure:
    """Remove a person: revoke their tokens, and delete their saved shells, secrets and settings.

    If they have live jobs, `jobs` must say whether to cancel or keep them.
    """
    check_user(name)
    check_text("reason", reason)
    backend, cluster, by = request.backend, request.backend.cluster, request.user.user
    tokens = await backend.tokens.all()
    token_ids = [each.id for each in tokens if each.user == name and not each.role.is_for_hosts]
    live, known = _jobs_of(cluster, name), cluster.config_state.people
    if not (name in known or token_ids or live):
        hint = did_you_mean(name, known)
        raise NotFound(f"nobody is called {name!r}. {hint}See `tenure people list`.")
    if name == by:
        raise Conflict(f"this token is {name}'s own. Have another administrator remove them.")
    if live and jobs is None:
        count = plural(len(live), "live job")
        raise Conflict(f"{name} has {count}. Add --jobs cancel, or --jobs keep.")

    # The person is removed last, so that an interrupted removal can be repeated.
    editor = await BudgetEditor.of(backend, request.user)
    await backend.revoke(token_ids, by, "its owner was removed")
    live = _jobs_of(cluster, name)  # They may have submitted more before their tokens ended.
    kept, cancelled = (live, []) if jobs == "keep" else ([], live)
    async for _ in backend.writer.send_in_batches([CancelRequested(id, by) for id in cancelled]):
        pass
    shells = tuple(shell.name for shell in await backend.shells.of_user(name))
    for shell in shells:
        await backend.shells.forget(name, shell)
    await backend.subscribers.remove(name)
    commands = (cluster.live[id].request.command for id in kept if id in cluster.live)
    keeps_secrets = any(command and command.secrets for command in commands)
    scopes = (Scope.CHAT,) if keeps_secrets else (Scope.CHAT, Scope.PERSON)
    await backend.secrets.remove_all(*(Owner(scope, name) for scope in scopes))
    # A newcomer of the same name would get the jobs that are kept, with their account and secrets.
    await backend.identities.remove(name, frees_name=not kept)
    person = person_named(cluster, name)  # Jobs that are kept must start under the same account.
    bare = Person(name, person.account, from_groups=person.from_groups and FromGroups())
    remaining = (bare,) if keeps_secrets or (kept and bare != Person(name)) else ()
    _, notes = await editor.send(PeopleChanged(remaining, by, () if remaining else (name,), reason))
    if remaining:
        needed = "their secrets" if keeps_secrets else "the account"
        notes += (f"{name} stays listed, as their jobs need {needed}. Remove them after those.",)
    return Departure(name, len(token_ids), len(cancelled), len(kept), shells, notes)


def _jobs_of(cluster: Cluster, name: str) -> list[int]:
    """Waiting jobs come first, so that none starts on the GPUs that cancelling another frees."""
    jobs = [job for job in reversed(cluster.live.values()) if job.request.user == name]
    return [job.id for job in sorted(jobs, key=lambda job: job.run is not None)]
