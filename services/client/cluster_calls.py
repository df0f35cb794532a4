"""The calls about hosts, pools, budgets, tokens and the journal, as dialogues."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta

from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import find_host_name_fault
from tenure.schemas.http.budgets import MAX_SEEDED_USES, BudgetView, SeedRequest, SeedResult
from tenure.schemas.http.hosts import HostView, NoticeView, PoolView
from tenure.schemas.http.monitoring import SetUp, Starved
from tenure.schemas.http.people import Link, Role, TokenRequest, TokenView
from tenure.schemas.http.protocol import JournalPage
from tenure.schemas.http.reports import UsageView
from tenure.schemas.notation import JobId
from tenure.schemas.times import FIRST_UNIX_TIME, parse_time_ahead
from tenure.schemas.units import SECOND, seconds
from tenure.schemas.usage import DEFAULT_USAGE_DAYS, PastUse
from tenure.services.client.dialogue import Dialogue, ask, request
from tenure.services.client.submission import Duration, in_seconds

Moment = datetime | Duration  # A duration counts from now. A number may also be a Unix time.


def whoami(patience: Duration = 2) -> Dialogue[TokenView]:
    """Whose token this is. A long `patience` waits for a cluster that is starting."""
    return ask(request("GET", "tokens/self"), TokenView, patience=in_seconds(patience) or 0)


def hosts() -> Dialogue[list[HostView]]:
    """Every host that has joined."""
    return ask(request("GET", "hosts"), list[HostView])


def drain(host: str, reason: str = "") -> Dialogue[HostView]:
    """Keep new runs off a host, and preempt each of its runs as its protection ends."""
    return ask(request("POST", f"{_path(host)}/drain", reason=reason or None), HostView)


def plan_maintenance(
    host: str, empty_by: Moment, until: Moment | None = None, reason: str = ""
) -> Dialogue[HostView]:
    """Have a host empty by a time, and back at another. The result's `empty_by` may be later."""
    start, end = unix_time(empty_by), None if until is None else unix_time(until)
    path = f"{_path(host)}/maintenance"
    return ask(request("POST", path, empty_by=start, until=end, reason=reason or None), HostView)


def undrain(host: str) -> Dialogue[HostView]:
    """End a drain or maintenance, call off one that is planned, or give back a broken host."""
    return ask(request("POST", f"{_path(host)}/undrain"), HostView)


def reclaim(host: str, notice: Duration) -> Dialogue[NoticeView]:
    """Say that a host's provider takes it after this long. Its runs are preempted at once."""
    return ask(request("POST", f"{_path(host)}/reclaim", notice=in_seconds(notice)), NoticeView)


def remove_host(host: str, reason: str = "") -> Dialogue[HostView]:
    """Take a lost host out of the cluster, and give it as it last stood."""
    return ask(request("POST", f"{_path(host)}/remove", reason=reason or None), HostView, once=True)


def pools() -> Dialogue[list[PoolView]]:
    """Every pool, with what it has and holds, its tiers, and what they have cost."""
    return ask(request("GET", "pools"), list[PoolView])


def budgets(pool: str | None = None) -> Dialogue[list[BudgetView]]:
    """Every budget, with its share and its use over the window: in one pool, or of all GPUs."""
    return ask(request("GET", "budgets", pool=pool), list[BudgetView])


def seed(uses: Sequence[PastUse], pool: str | None = None) -> Dialogue[SeedResult]:
    """Count use from before this cluster. A user who has usage in a budget is skipped there."""
    seeded, skipped = list[tuple[str, str]](), list[tuple[str, str]]()
    for first in range(0, len(uses) or 1, MAX_SEEDED_USES):
        asked = SeedRequest(tuple(uses[first : first + MAX_SEEDED_USES]), pool)
        part = yield from ask(request("POST", "budgets/seed", asked), SeedResult)
        seeded += part.seeded
        skipped += part.skipped
    return SeedResult(part.pool, tuple(seeded), tuple(skipped))


def set_up() -> Dialogue[SetUp]:
    """The commands, room and accounts that each host must have."""
    return ask(request("GET", "set-up"), SetUp)


def starvation() -> Dialogue[list[Starved]]:
    """The widths and budgets that are left waiting while others are served, worst first."""
    return ask(request("GET", "starvation"), list[Starved], patience=0)


def usage(
    *,
    job: JobId | None = None,
    user: str | None = None,
    budget: str | None = None,
    days: int = DEFAULT_USAGE_DAYS,
) -> Dialogue[list[UsageView]]:
    """What a job, user or budget really used, then its largest parts. With none, everyone's."""
    asked = request("GET", "usage", job=job, user=user, budget=budget, days=days)
    return ask(asked, list[UsageView])


def create_token(
    user: str,
    *,
    role: Role | str = Role.RESEARCHER,
    budgets: Sequence[str] = (),
    lifetime: Duration | None = None,
) -> Dialogue[TokenView]:
    """Make a token. Its `secret` is given this once. The first budget is the user's default."""
    if role not in list(Role):
        raise BadInput(f"{role!r} is not a role. Use one of {', '.join(Role)}.")
    named = (budgets,) if isinstance(budgets, str) else tuple(budgets)
    asked = TokenRequest(user, Role(role), named, in_seconds(lifetime))
    return ask(request("POST", "tokens", asked), TokenView, once=True)


def tokens() -> Dialogue[list[TokenView]]:
    """The tokens in force, without their secrets: one's own, or for an administrator all."""
    return ask(request("GET", "tokens"), list[TokenView])


def revoke_token(token: int) -> Dialogue[TokenView]:
    """End the token with this id."""
    return ask(request("DELETE", f"tokens/{int(token)}"), TokenView, once=True)


def sign_in_link(user: str | None = None) -> Dialogue[Link]:
    """What signs a browser in to the dashboard, once. Only an administrator names a `user`."""
    return ask(request("POST", "links", user=user), Link)


def journal(start: int = 0) -> Dialogue[JournalPage]:
    """A page of steps as they are stored. Pass its `next` for more, until one is empty."""
    return ask(request("GET", "journal", start=start), JournalPage)


def unix_time(moment: Moment) -> float:
    if isinstance(moment, datetime):
        return moment.timestamp()
    if isinstance(moment, int | float) and moment >= FIRST_UNIX_TIME:
        return moment
    text = moment.total_seconds() if isinstance(moment, timedelta) else moment
    return seconds(parse_time_ahead(str(text), round(time.time() * SECOND)))


def _path(host: str) -> str:
    if fault := find_host_name_fault(host):
        raise BadInput(fault)
    return f"hosts/{host}"
