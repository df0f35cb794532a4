"""Checks that the API answers and is healthy, and that its version and clock match ours."""

import ssl
import time
from contextlib import closing
from importlib.metadata import version

import msgspec

from tenure.schemas.errors import BadInput
from tenure.schemas.http.monitoring import ServiceHealth
from tenure.services.cli.commands.doctor.findings import Findings, fault, ok, or_else, warning
from tenure.services.client import blocking
from tenure.services.client.endpoint import Endpoint
from tenure.services.client.transport import BlockingTransport, Request, connect

MAX_SKEW_SECONDS = 5.0
RENEW_DAYS = 30


def read_health(endpoint: Endpoint) -> tuple[ServiceHealth, float]:
    """Also return the least by which this machine's clock can be ahead of the API's."""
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


def check_certificate_expiry(endpoint: Endpoint) -> Findings:
    """The certificate must be one that is trusted today."""
    with closing(connect(endpoint, endpoint.tls())) as connection:
        assert isinstance(connection.sock, ssl.SSLSocket)
        fields = connection.sock.getpeercert() or {}
    days = (ssl.cert_time_to_seconds(str(fields["notAfter"])) - time.time()) / 86400
    if days < RENEW_DAYS:
        yield warning(
            "certificate", f"it expires in {days:.0f} days. Renew it, then restart the API."
        )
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
