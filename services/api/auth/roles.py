"""Who may do what. Every route names one `Action`, and only the `RIGHTS` table grants it."""

import shlex
from enum import Enum, auto

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas.config.cluster import ROOT, is_within
from tenure.schemas.config.health import program_of
from tenure.schemas.http.people import Role, TokenView
from tenure.services.api.errors import Forbidden
from tenure.services.policy.handlers.people import person_named


class Action(Enum):
    """Each value completes the sentence "this token may not ..."."""

    IDENTIFY = "identify itself"
    LOOK = "look at jobs, hosts, budgets or decisions"
    SUBMIT = "submit jobs"
    CANCEL = "cancel jobs"
    READ_PRIVATE = "read jobs' commands or output"
    DELETE_OUTPUT = "delete jobs' output"
    ENTER = "enter jobs or keep shells"
    FIND_ENDPOINTS = "find jobs' endpoints"
    KEEP_SECRETS = "keep secrets"
    BE_NOTIFIED = "be notified of jobs"
    DRAIN = "drain hosts"
    HOLD = "hold or release jobs"
    OVERRULE = "release jobs that others hold"
    REQUEUE = "requeue jobs"
    CHANGE = "change jobs"
    RECLAIM = "reclaim hosts"
    REMOVE_HOSTS = "remove hosts"
    SEED = "seed usage"
    READ_JOURNAL = "read the journal"
    LIST_TOKENS = "list tokens"
    MAKE_TOKENS = "make tokens"
    REVOKE_TOKENS = "revoke tokens"
    RENEW_TOKEN = "renew itself"
    DELEGATE = "change budgets"
    CONFIGURE = "apply a configuration"
    CHANGE_PEOPLE = "add or remove people"
    BE_AGENT = "act as a host's agent"
    CLAIM_TOKEN = "get a token for a host"


class Reach(Enum):
    """Whose jobs, tokens or hosts a role may act on."""

    ALL = auto()
    SUBTREE = auto()  # As OWN, and everything in the budgets that its person manages.
    OWN = auto()  # Its user's jobs and tokens or, for an agent, its host.


ALL, SUBTREE, OWN = Reach

_EVERY_PERSON = {Action.LOOK: ALL, Action.LIST_TOKENS: OWN, Action.REVOKE_TOKENS: OWN}
_EVERY_PERSON |= {Action.RENEW_TOKEN: OWN}
_CONTROLS = (Action.CANCEL, Action.HOLD, Action.REQUEUE)
_PRIVATE = (Action.SUBMIT, Action.CHANGE, Action.READ_PRIVATE, Action.DELETE_OUTPUT, Action.ENTER)
_PERSONAL = (Action.FIND_ENDPOINTS, Action.KEEP_SECRETS, Action.BE_NOTIFIED)
_RESEARCHER = _EVERY_PERSON | dict.fromkeys((*_PRIVATE, *_CONTROLS, *_PERSONAL), OWN)

RIGHTS: dict[Role, dict[Action, Reach]] = {
    # Entering a job means acting as its owner, so even an administrator may not.
    Role.ADMIN: dict.fromkeys(Action, ALL) | {Action.ENTER: OWN},
    Role.MANAGER: _RESEARCHER | dict.fromkeys((Action.DELEGATE, *_CONTROLS), SUBTREE),
    Role.RESEARCHER: _RESEARCHER,
    Role.OPERATOR: {
        **_EVERY_PERSON,
        Action.DRAIN: ALL,
        Action.RECLAIM: ALL,
        Action.REMOVE_HOSTS: ALL,
        Action.HOLD: ALL,
        Action.OVERRULE: ALL,
    },
    Role.AUDITOR: {
        **_EVERY_PERSON,
        Action.READ_PRIVATE: ALL,
        Action.READ_JOURNAL: ALL,
        Action.LIST_TOKENS: ALL,
    },
    Role.AGENT: {Action.BE_AGENT: OWN, Action.RECLAIM: OWN, Action.CLAIM_TOKEN: OWN},
    Role.JOIN: {Action.CLAIM_TOKEN: ALL},
}


# A person's token has one of these roles, depending on whether they manage a budget.
PERSONAL_ROLES = (Role.RESEARCHER, Role.MANAGER)


def with_current_rights(token: TokenView, cluster: Cluster) -> TokenView:
    """Give a token the role, budgets and subtrees that its person has now.

    Those are in the journal, not in the stored token. An agent's token and a run's credential get
    none, even if a person has the same name.
    """
    if token.role.is_for_hosts or token.job is not None:
        return token
    person = person_named(cluster, token.user)
    if token.role not in PERSONAL_ROLES:
        return replace(token, budgets=person.budgets if token.role is Role.ADMIN else ())
    role = Role.MANAGER if person.manages else Role.RESEARCHER
    return replace(token, role=role, budgets=person.budgets, manages=person.manages)


def require_role(token: TokenView, action: Action) -> None:
    """Check that the token's role may do this at all. `require_allowed` checks to whom."""
    if action is not Action.IDENTIFY and action not in RIGHTS[token.role]:
        roles = ", ".join(role for role, rights in RIGHTS.items() if action in rights)
        raise Forbidden(
            f"this token's role is {token.role}, which may not {action.value}. "
            f"Use a token with one of these roles: {roles}."
        )


def is_allowed(token: TokenView, action: Action, owner: str, budget: str | None = None) -> bool:
    """Whether the token may do this to what `owner` has in `budget`."""
    reach = RIGHTS[token.role].get(action)
    if reach is SUBTREE and budget is not None and _is_in(budget, token.manages):
        return True
    return reach is ALL or (reach is not None and owner == token.user)


def require_allowed(
    token: TokenView, action: Action, owner: str, budget: str | None = None
) -> None:
    if not is_allowed(token, action, owner, budget):
        raise Forbidden(
            f"this token is {token.user}'s, and may not {action.value} for {owner[:130]!r}. "
            "Use their token or an administrator's."
        )


def require_owner(token: TokenView, owner: str) -> None:
    if not is_allowed(token, Action.ENTER, owner):
        raise Forbidden(
            f"this token is {token.user}'s, and the job is {owner}'s. Only its owner may enter a "
            "job or read its workspace: use their token."
        )


def may_release(token: TokenView, owner: str, held_by: str | None) -> bool:
    """A hold by anyone but the job's owner or the caller needs the right to overrule it."""
    return held_by in (owner, token.user) or is_allowed(token, Action.OVERRULE, owner)


def is_member(token: TokenView, budget: str) -> bool:
    return _is_in(budget, (*token.budgets, *token.manages))


def managed_subtrees(token: TokenView) -> tuple[str, ...]:
    """The subtrees in which the token may change budgets."""
    return (ROOT,) if RIGHTS[token.role].get(Action.DELEGATE) is ALL else token.manages


def redacted_command(token: TokenView, command: str) -> str:
    """A site's command, without its arguments unless the token may read the configuration.

    The arguments of a check, a repair or a script may contain a password.
    """
    if Action.READ_JOURNAL in RIGHTS[token.role]:
        return command
    program = program_of(command)
    return shlex.quote(program) if program else ""


def _is_in(budget: str, subtrees: tuple[str, ...]) -> bool:
    return any(is_within(budget, subtree) for subtree in subtrees)
