"""The checks that go through the API, and so work on any machine.

They find whether it is healthy, whether its version and clock match ours, and whether the cluster
has hosts, budgets and people that can run jobs.
"""

import ssl
import time
from collections.abc import Generator
from contextlib import closing
from importlib.metadata import version

import msgspec

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.hosts import HostState
from tenure.schemas.http.budgets import BudgetView
from tenure.schemas.http.hosts import HostView
from tenure.schemas.http.monitoring import ServiceHealth, SetUp
from tenure.schemas.wording import first_few, plural
from tenure.services.cli.commands.doctor.findings import (
    DoctorFinding,
    Findings,
    fault,
    ok,
    or_else,
    warning,
)
from tenure.services.cli.output.cluster import suspend_problems
from tenure.services.client import blocking
from tenure.services.client.client import Client
from tenure.services.client.endpoint import Endpoint, EndpointFinder
from tenure.services.client.transport import BlockingTransport, Request, connect

MAX_SKEW_SECONDS = 5.0
RENEW_DAYS = 30
_REMEDIES = {
    HostState.LOST: "Check that the agent runs there, and can reach the API.",
    HostState.BROKEN: "Fix what `tenure hosts` shows, then run `tenure undrain` on each.",
}
_MAY_BE_SILENT = (*_REMEDIES, HostState.REPAIRING)


def check_api() -> Generator[DoctorFinding, None, bool]:
    """Return whether the API answered."""
    try:
        endpoint = EndpointFinder(None, None, None).endpoint()
        health, skew = _read_health(endpoint)
        yield ok("address", f"the API answers at {endpoint.address}")
        if endpoint.address.secure:
            yield from _check_certificate_expiry(endpoint)
    except (TenureError, OSError) as error:
        yield fault("address", str(error))
        return False
    yield from check_health(health, skew)
    return True


def check_cluster() -> Generator[DoctorFinding, None, SetUp | None]:
    """Return the cluster's settings, if this token may read them."""
    with Client() as client:
        try:
            token = client.whoami()
            if token.role.is_for_hosts or token.job is not None:
                yield warning("token", "it is an agent's or a job's. Set TENURE_TOKEN to your own.")
                return None
            yield ok("token", f"{token.user}'s, as {token.role}")
            pools, budgets, set_up = client.pools(), client.budgets(), client.set_up()
            in_pools = (each for pool in pools for each in client.budgets(pool.name))
            with_share = {each.name for each in (*budgets, *in_pools) if each.share}
            yield from check_hosts(client.hosts(), any(pool.tiers for pool in pools))
        except TenureError as error:
            yield fault("token", str(error))
            return None
    yield from _check_budgets(budgets, with_share)
    yield from check_people(set_up, budgets)
    return set_up


def _read_health(endpoint: Endpoint) -> tuple[ServiceHealth, float]:
    """Also return how far our clock is ahead of the API's, not counting the round trip."""
    sent = time.time()
    reply = blocking.run(BlockingTransport().send(endpoint, Request("GET", "/healthz")))
    try:
        health = msgspec.json.decode(reply.body, type=ServiceHealth)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(
            f"{endpoint.address} answers HTTP {reply.status}, but not as this version of Tenure "
            "does. Check TENURE_URL, and any proxy on the way."
        ) from error
    return health, min(max(health.time, sent), time.time()) - health.time


def check_health(health: ServiceHealth, skew: float) -> Findings:
    lagging = (fault("services", sentence) for sentence in health.faults.values())
    yield from or_else(lagging, ok("services", f"none lags, as of step {health.step:,}"))
    yield from _check_versions(health)
    if abs(skew) > MAX_SKEW_SECONDS:
        yield fault(
            "clock",
            f"this machine is {abs(skew):,.0f} s {'ahead of' if skew > 0 else 'behind'} the API. "
            "Turn on NTP on both: `timedatectl set-ntp true`.",
        )
    else:
        yield ok("clock", f"within {MAX_SKEW_SECONDS:g} s of the API's")


def _check_certificate_expiry(endpoint: Endpoint) -> Findings:
    """The certificate must be one that is trusted today."""
    with closing(connect(endpoint, endpoint.tls())) as connection:
        assert isinstance(connection.sock, ssl.SSLSocket)
        fields = connection.sock.getpeercert() or {}
    days = (ssl.cert_time_to_seconds(str(fields["notAfter"])) - time.time()) / 86400
    if days < RENEW_DAYS:
        yield warning("certificate", f"it expires in {days:.0f} days. Put a new one in its file.")
    else:
        yield ok("certificate", f"trusted for {days:,.0f} more days")


def _check_versions(health: ServiceHealth) -> Findings:
    own = version("tenure")
    others = {"the API": health.version, "the decision service": health.leader_version or own}
    differing = (
        fault("version", f"this is Tenure {own}, and {who} is {other}. Install the same on both.")
        for who, other in others.items()
        if other != own
    )
    yield from or_else(differing, ok("version", own))


def check_hosts(hosts: list[HostView], can_grow: bool) -> Findings:
    ready = sum(host.state is HostState.READY for host in hosts)
    count = f"{ready:,} of {len(hosts):,} ready" if hosts else "none until a job needs one"
    yield from or_else(_host_problems(hosts, bool(ready) or can_grow), ok("hosts", count))
    if unconfined := [host.name for host in hosts if "cgroup" not in host.isolation]:
        yield warning(
            "cgroups",
            f"no cgroup confines runs on {first_few(unconfined)}, so a job can take more than it "
            "was given. On a shared host, run the agent as root under cgroup v2, or with --cgroup.",
        )
    if hosts:
        yield from _check_suspending(hosts)


def _check_suspending(hosts: list[HostView]) -> Findings:
    remedy = "A preempted job that saves no checkpoints loses its work there."
    for problem in suspend_problems(hosts):
        yield warning("suspend", f"{problem} {remedy} See the manual, under Suspending.")
    if able := [host for host in hosts if host.suspend_kind]:
        count = f"{len(able):,} of {len(hosts):,} hosts can suspend runs"
        if (kinds := len({host.suspend_kind for host in able})) > 1:
            count += (
                f", in {kinds:,} groups that cannot restore each other's. Hosts with the same "
                "hardware and software form one group if they share the folder in [suspend]"
            )
        yield ok("suspend", count)


def _check_budgets(budgets: list[BudgetView], with_share: set[str]) -> Findings:
    if shareless := [each.name for each in budgets if each.name not in with_share]:
        yield warning(
            "budgets",
            f"no share goes to {first_few(shareless)}, so jobs there get only what others leave. "
            "Give each, and its parents, a weight above 0.",
        )
    else:
        yield ok("budgets", f"{plural(len(budgets), 'budget')}, each with a share")


def check_people(set_up: SetUp, budgets: list[BudgetView]) -> Findings:
    known = {budget.name for budget in budgets}
    people = set_up.people
    if without_budget := [p.name for p in people if known.isdisjoint((*p.budgets, *p.manages))]:
        yield warning(
            "people",
            f"no budget accepts the jobs of {first_few(without_budget)}. "
            "Make them members of one: see `tenure people --help`.",
        )
    elif people:
        yield ok("people", f"{len(people):,}, each with a budget")


def _host_problems(hosts: list[HostView], can_run: bool) -> Findings:
    if not (hosts or can_run):
        yield fault(
            "hosts",
            "none has joined. Run `tenure token create --join`, and give that token to "
            "`tenure agent` on each.",
        )
    elif not can_run:
        yield fault("hosts", "none is ready, so no job can start. `tenure hosts` says why.")
    for state, remedy in _REMEDIES.items():
        if names := [host.name for host in hosts if host.state is state]:
            yield fault("hosts", f"{state}: {first_few(names)}. {remedy}")
    if silent := [h.name for h in hosts if h.is_silent and h.state not in _MAY_BE_SILENT]:
        yield fault(
            "hosts",
            f"silent, and lost if that lasts: {first_few(silent)}. Check that the agent runs "
            "there. Its log names any fault of its token or of the certificate.",
        )
    if failing := [h.name for h in hosts if h.condition != "well" and h.state not in _REMEDIES]:
        yield warning("hosts", f"checks fail on {first_few(failing)}. `tenure hosts` says which.")
