"""The settings for signing in by OpenID Connect, in the table [sign_in]."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import DAY, LONGEST_DURATION, MINUTE, SECOND, Millis

_LOOPBACK = r"localhost|127(\.[0-9]{1,3}){3}|::1"


class SignInSettings(Frozen, frozen=True):
    """With no `issuer`, nobody signs in. `url` is the cluster's address as browsers know it.

    The client's secret is in each API's TENURE_OIDC_CLIENT_SECRET. A budget names its own groups.
    """

    issuer: str = ""
    client_id: str = ""
    url: str = ""
    scopes: tuple[str, ...] = ()
    user_claim: str = "preferred_username"
    account_claim: str = ""
    groups_claim: str = "groups"
    domain: str = ""
    min_uid: int = 1000
    admin_groups: tuple[str, ...] = ()
    operator_groups: tuple[str, ...] = ()
    auditor_groups: tuple[str, ...] = ()
    check_every: Millis = 10 * MINUTE
    outage_grace: Millis = DAY

    @property
    def redirect_uri(self) -> str:
        return f"{self.url.rstrip('/')}/callback"


def is_private_url(url: str) -> bool:
    """Whether it is a URL, and nobody on the network could read what is sent there."""
    try:
        parts = urlsplit(url)
        is_whole = re.fullmatch("[!-~]+", url) and parts.hostname and parts.port != 0
    except ValueError:
        return False
    is_local = parts.scheme == "http" and bool(re.fullmatch(_LOOPBACK, parts.hostname or ""))
    return bool(is_whole) and not parts.username and (parts.scheme == "https" or is_local)


def sign_in_faults(settings: SignInSettings) -> Iterator[str]:
    if settings == SignInSettings():
        return
    for key, example in (("issuer", "login.example.org"), ("url", "head.example.org:8443")):
        if not is_private_url(url := getattr(settings, key)) or re.search("[?#]", url):
            yield f'{key} in [sign_in] is not an https address. Write it like "https://{example}".'
    for key in ("client_id", "user_claim", "groups_claim"):
        if not re.fullmatch("[!-~]+", getattr(settings, key)):
            yield f"{key} in [sign_in] is missing, or is not one word in ASCII. Correct it."
    if not all(re.fullmatch("[!-~]+", scope) for scope in settings.scopes):
        yield 'scopes in [sign_in] are not single words. Write them like ["profile", "groups"].'
    if not re.fullmatch(r"[\w.-]*", settings.domain):
        yield 'domain in [sign_in] is not a domain. Write it like "example.org".'
    if settings.min_uid < 1:
        yield "min_uid in [sign_in] is 0, which is root. Use the lowest uid that a person has."
    if not SECOND <= settings.check_every <= DAY:
        yield "check_every in [sign_in] is out of range. Use 1s to 1d."
    if not 2 * settings.check_every <= settings.outage_grace <= LONGEST_DURATION:
        yield "outage_grace in [sign_in] is out of range. Use at least twice check_every."
