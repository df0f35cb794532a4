"""Who the caller is, who else there is, and people who come and go."""

from typing import Literal

from litestar import Router, get, post
from litestar.params import FromQuery, JSONBody

from tenure.schemas.api import Role
from tenure.schemas.config import ROOT, is_within, parent_of
from tenure.schemas.delegation_views import Departure, Me, PeopleRequest, PeopleResult, PersonView
from tenure.services.api.call import Call
from tenure.services.api.checks import check_text, check_user
from tenure.services.api.people import person_view
from tenure.services.api.rights import RIGHTS, Action, subtrees_of
from tenure.services.api.roster import bring_in, see_off
from tenure.services.policy.people import open_leaves, person_named


@get("/me", action=Action.LOOK)
async def who_am_i(request: Call) -> Me:
    """The caller, and what they may do."""
    cluster, token = request.backend.cluster, request.user
    person, subtrees = person_view(cluster, person_named(cluster, token.user)), subtrees_of(token)
    own = (ROOT,) if token.role is Role.ADMIN else (*token.budgets, *token.manages)
    names = [budget.name for budget in cluster.config.budgets]

    def is_managed(budget: str) -> bool:
        return any(is_within(budget, subtree) for subtree in subtrees)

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
async def list_people(request: Call, budget: FromQuery[str] = ROOT) -> list[PersonView]:
    """By name. With a `budget`, those who belong to it or manage it, or anything in it."""
    cluster = request.backend.cluster
    people = (person_named(cluster, name) for name in sorted(cluster.charter.people))
    return [
        person_view(cluster, person)
        for person in people
        if budget == ROOT
        or any(
            is_within(own, budget) or is_within(budget, own)
            for own in (*person.budgets, *person.manages)
        )
    ]


@post("/people", action=Action.CHANGE_PEOPLE, status_code=200)
async def import_people(request: Call, data: JSONBody[PeopleRequest]) -> PeopleResult:
    """Bring people in, or change what is known of them: all of them, or none."""
    return await bring_in(request.backend, request.user, data)


@post("/people/remove", action=Action.CHANGE_PEOPLE, status_code=200)
async def remove_person(
    request: Call,
    name: FromQuery[str],
    jobs: FromQuery[Literal["cancel", "keep"] | None] = None,
    reason: FromQuery[str] = "",
) -> Departure:
    """Revoke their tokens, and delete their saved shells. If they have jobs, `jobs` is needed."""
    check_user(name)
    check_text("reason", reason)
    keep_jobs = None if jobs is None else jobs == "keep"
    return await see_off(request.backend, request.user, name, keep_jobs, reason)


router = Router(
    "/", route_handlers=[who_am_i, list_people, import_people, remove_person], tags=["people"]
)
