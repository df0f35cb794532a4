"""Is there an API at the address, is it well, and does this machine agree with it?"""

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

MOST_SKEW_SECONDS = 5.0
RENEW_DAYS = 30


def read_vitals(endpoint: Endpoint) -> tuple[ServiceHealth, float]:
    """Also how far this machine's clock is ahead of the API's, at the least."""
    sent = time.time()
    reply = blocking.run(BlockingTransport().send(endpoint, Request("GET", "/healthz")))
    try:
        vitals = msgspec.json.decode(reply.body, type=ServiceHealth)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(
            f"{endpoint.address} answers HTTP {reply.status}, but not as this version of Tenure "
            "does. Check TENURE_URL, and any proxy on the way."
        ) from error
    return vitals, min(max(vitals.time, sent), time.time()) - vitals.time


def check_vitals(vitals: ServiceHealth, skew: float) -> Findings:
    lagging = (fault("services", sentence) for sentence in vitals.faults.values())
    yield from or_else(lagging, ok("services", f"none lags, as of step {vitals.step:,}"))
    yield from _check_versions(vitals)
    if abs(skew) > MOST_SKEW_SECONDS:
        yield fault(
            "clock",
            f"this machine is {abs(skew):,.0f} s {'ahead of' if skew > 0 else 'behind'} the API. "
            "Keep time on both by NTP: `timedatectl set-ntp true`.",
        )
    else:
        yield ok("clock", f"within {MOST_SKEW_SECONDS:g} s of the API's")


def check_certificate_expiry(endpoint: Endpoint) -> Findings:
    """For one that is trusted today."""
    with closing(connect(endpoint, endpoint.tls())) as connection:
        ends = ssl.cert_time_to_seconds(connection.sock.getpeercert()["notAfter"])
    days = (ends - time.time()) / 86400
    if days < RENEW_DAYS:
        yield warning("certificate", f"it ends in {days:.0f} days. Renew it, and restart the API.")
    else:
        yield ok("certificate", f"trusted for {days:,.0f} more days")


def _check_versions(vitals: ServiceHealth) -> Findings:
    own = version("tenure")
    others = {"the API": vitals.version, "the decision service": vitals.leader_version or own}
    differing = (
        fault("version", f"this is Tenure {own}, and {who} is {theirs}. Install the same on both.")
        for who, theirs in others.items()
        if theirs != own
    )
    yield from or_else(differing, ok("version", own))
