"""The calls about hosts, budgets, tokens and the journal, as dialogues."""

from collections.abc import Sequence

from tenure.schemas.api import BudgetView, HostView, JournalPage, Role, TokenRequest, TokenView
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import find_name_fault
from tenure.services.client.dialogue import Dialogue, ask, request
from tenure.services.client.submission import Duration, in_seconds


def whoami(patience: Duration = 2) -> Dialogue[TokenView]:
    """Whose token this is. A long `patience` waits for a cluster that is starting."""
    return ask(request("GET", "tokens/self"), TokenView, patience=in_seconds(patience) or 0)


def hosts() -> Dialogue[list[HostView]]:
    """Every host that has joined."""
    return ask(request("GET", "hosts"), list[HostView])


def drain(host: str, reason: str = "") -> Dialogue[HostView]:
    """Keep new runs off a host, and preempt each of its runs as its protection ends."""
    return ask(request("POST", f"{_path(host)}/drain", reason=reason or None), HostView)


def undrain(host: str) -> Dialogue[HostView]:
    """Let a host take runs again."""
    return ask(request("POST", f"{_path(host)}/undrain"), HostView)


def budgets() -> Dialogue[list[BudgetView]]:
    """Every budget, with its share and its use over the window."""
    return ask(request("GET", "budgets"), list[BudgetView])


def create_token(
    user: str, *, role: Role | str = Role.RESEARCHER, budgets: Sequence[str] = ()
) -> Dialogue[TokenView]:
    """Make a token. Its `secret` is given this once. The first budget is the user's default."""
    if role not in list(Role):
        raise BadInput(f"{role!r} is not a role. Use one of {', '.join(Role)}.")
    named = (budgets,) if isinstance(budgets, str) else tuple(budgets)
    return ask(
        request("POST", "tokens", TokenRequest(user, Role(role), named)), TokenView, once=True
    )


def tokens() -> Dialogue[list[TokenView]]:
    """The tokens in force, without their secrets."""
    return ask(request("GET", "tokens"), list[TokenView])


def revoke_token(token: int) -> Dialogue[TokenView]:
    """End the token with this id."""
    return ask(request("DELETE", f"tokens/{int(token)}"), TokenView, once=True)


def journal(start: int = 0) -> Dialogue[JournalPage]:
    """A page of steps as they are stored. Pass its `next` for more, until one is empty."""
    return ask(request("GET", "journal", start=start), JournalPage)


def _path(host: str) -> str:
    if fault := find_name_fault(host):
        raise BadInput(fault)
    return f"hosts/{host}"
