"""The client of an OpenID Connect provider: the authorization code flow with PKCE, and refreshing.

Authlib builds the messages and verifies ID tokens, and aiohttp carries the messages.
"""

import hashlib
import os
import time
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import errors, jwt
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from tenure.schemas.config.sign_in import SignInSettings, is_private_url
from tenure.schemas.errors import Unavailable
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.credentials import OIDC_CLIENT_SECRET
from tenure.schemas.system.loopback import is_loopback
from tenure.services.api.errors import Unauthenticated

T = TypeVar("T")
Claims = dict[str, Any]

TIMEOUT_SECONDS = 10.0
CACHED_SECONDS = 300.0  # for the provider's endpoints and keys
CLOCK_SKEW_SECONDS = 60
USUAL_SCOPES = ("profile", "email", "groups", "offline_access")
# With public keys only: a shared secret's signature would not show that the provider made it.
ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]

_WRONG_CLAIMS = {
    "iss": "is from another issuer",
    "aud": "is for another audience than this cluster's client_id",
    "azp": "is for another audience than this cluster's client_id",
    "exp": "has expired, or the provider's clock or the API's is wrong",
    "iat": "is not valid yet, so the provider's clock or the API's is wrong",
    "nbf": "is not valid yet, so the provider's clock or the API's is wrong",
    "nonce": "belongs to another sign-in",
}


class GrantRefused(Unauthenticated):
    """The provider itself says that this code or refresh token is no longer good."""


class VagueRefusal(Unavailable):
    """A status 400 that may be about the code or refresh token, or about this client's set-up."""


class Grant(Frozen, frozen=True):
    access_token: str
    id_token: str | None = None
    refresh_token: str | None = None


class _Refusal(Frozen, frozen=True):
    error: str
    error_description: str | None = None


class _Metadata(Frozen, frozen=True):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = ("profile", "email")
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


def nonce_of(verifier: str) -> str:
    """It ties an ID token to whoever began the sign-in, even at a provider that ignores PKCE."""
    return hashlib.sha256(f"nonce {verifier}".encode()).hexdigest()[:32]


class Provider:
    """Each call raises `Unavailable` if the provider gives no clear answer."""

    def __init__(self, settings: SignInSettings) -> None:
        self.settings = settings
        self._metadata: _Metadata | None = None
        self._keys: Any = None
        self._fetched_at = 0.0

    async def authorization_url(self, state: str, verifier: str) -> str:
        metadata, settings = await self._discover(), self.settings
        scopes = settings.scopes or [s for s in USUAL_SCOPES if s in metadata.scopes_supported]
        return prepare_grant_uri(
            *(metadata.authorization_endpoint, settings.client_id, "code", settings.redirect_uri),
            scope=" ".join(dict.fromkeys(("openid", *scopes))),
            state=state,
            nonce=nonce_of(verifier),
            code_challenge=create_s256_code_challenge(verifier),
            code_challenge_method="S256",
        )

    async def redeem(self, code: str, verifier: str) -> Grant:
        uri = self.settings.redirect_uri
        body = prepare_token_request(
            "authorization_code", "", uri, code=code, code_verifier=verifier
        )
        if (grant := await self._grant(body)).id_token is None:
            raise self._fault("it gave no ID token")
        return grant

    async def refresh(self, token: str) -> Grant:
        return await self._grant(prepare_token_request("refresh_token", refresh_token=token))

    async def claims_of(self, grant: Grant, nonce: str | None = None) -> Claims:
        """Those of the ID token, and any that providers give only at their UserInfo endpoint."""
        claims = await self._verified(grant.id_token, grant, nonce) if grant.id_token else {}
        if url := (await self._discover()).userinfo_endpoint:
            headers = {"Authorization": f"Bearer {grant.access_token}"}
            more = await self._call("GET", url, Claims, headers)
            if more.get("sub") != claims.get("sub", more.get("sub")):
                raise self._fault("its ID token and its UserInfo are of different people")
            claims = more | claims
        if not (isinstance(claims.get("sub"), str) and claims["sub"]):
            raise self._fault("it did not say who this is")
        return claims

    async def _verified(self, id_token: str, grant: Grant, nonce: str | None) -> Claims:
        params = {"client_id": self.settings.client_id, "access_token": grant.access_token}
        try:
            token = await self._decoded(id_token)
            CodeIDToken(
                token.claims,
                token.header,
                {"iss": {"essential": True, "value": self.settings.issuer}},
                params | {"nonce": nonce},
            ).validate(leeway=CLOCK_SKEW_SECONDS)
        except errors.ClaimError as error:
            fault = _WRONG_CLAIMS.get(error.claim, f"has a wrong {error.claim}")
        except (errors.JoseError, ValueError, KeyError, TypeError):
            fault = "is not signed with any of the provider's keys"
        else:
            return token.claims
        raise Unauthenticated(
            f"the provider's ID token {fault}. Sign in again, and tell an operator if this recurs."
        )

    async def _decoded(self, id_token: str) -> jwt.Token:
        registry = JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
        url = (await self._discover()).jwks_uri
        if self._keys is not None:
            try:
                return jwt.decode(id_token, KeySet.import_key_set(self._keys), registry=registry)
            except (errors.JoseError, ValueError, KeyError, TypeError):
                pass  # The provider may have a new key, even under the old one's id.
        self._keys = await self._call("GET", url, Claims)
        return jwt.decode(id_token, KeySet.import_key_set(self._keys), registry=registry)

    async def _discover(self) -> _Metadata:
        if self._metadata and time.monotonic() - self._fetched_at < CACHED_SECONDS:
            return self._metadata
        issuer = self.settings.issuer
        url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        found = await self._call("GET", url, _Metadata)
        if found.issuer != issuer:
            raise self._fault(f"its issuer is {found.issuer[:200]!r}, which [sign_in] must match")
        endpoints = found.authorization_endpoint, found.token_endpoint, found.jwks_uri
        if not all(map(is_private_url, (*endpoints, found.userinfo_endpoint or issuer))):
            raise self._fault("one of its endpoints is not an https address")
        self._metadata, self._keys, self._fetched_at = found, None, time.monotonic()
        return found

    async def _grant(self, body: str) -> Grant:
        metadata, secret = await self._discover(), os.environ.get(OIDC_CLIENT_SECRET, "").strip()
        takes_basic = "client_secret_basic" in metadata.token_endpoint_auth_methods_supported
        method = "client_secret_basic" if takes_basic else "client_secret_post"
        client = ClientAuth(self.settings.client_id, secret, method if secret else "none")
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        url, headers, body = client.prepare("POST", metadata.token_endpoint, form, body)
        return await self._call("POST", url, Grant, dict(headers), body)

    async def _call(
        self,
        method: str,
        url: str,
        answer: type[T],
        headers: dict[str, str] | None = None,
        body: str | None = None,
    ) -> T:
        headers = {"Accept": "application/json"} | (headers or {})
        timeout, parts = aiohttp.ClientTimeout(TIMEOUT_SECONDS), urlsplit(url)
        may_use_proxy = not is_loopback(parts.hostname or "")
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, trust_env=may_use_proxy) as session,
                session.request(
                    method, url, headers=headers, data=body, allow_redirects=False
                ) as response,
            ):
                status, content = response.status, await response.read()
        except aiohttp.ClientConnectorCertificateError as error:
            raise self._fault("its certificate is not trusted (see SSL_CERT_FILE)") from error
        except (aiohttp.ClientError, OSError, ValueError) as error:  # A timeout is an OSError.
            raise self._fault("it does not answer") from error
        kind = VagueRefusal if status == 400 and answer is Grant else Unavailable
        try:
            if status == 200:
                return msgspec.json.decode(content, type=answer)
            refusal = msgspec.json.decode(content, type=_Refusal)
        except ValueError as error:
            fault = f"it answers {parts.path} with status {status}, and not as OpenID Connect says"
            raise self._fault(fault, kind) from error
        said = repr(": ".join(filter(None, (refusal.error, refusal.error_description)))[:120])
        if refusal.error == "invalid_grant" and answer is Grant and status < 500:
            raise GrantRefused(
                f"the provider refused the code ({said}). A code works once, for a minute or so, "
                "and only where its sign-in began. Sign in again."
            )
        if refusal.error in ("invalid_client", "unauthorized_client"):
            raise self._fault(f"it says {said}, so client_id or {OIDC_CLIENT_SECRET} is wrong")
        raise self._fault(f"it says {said}", kind)

    def _fault(self, cause: str, kind: type[Unavailable] = Unavailable) -> Unavailable:
        return kind(
            f"the sign-in provider at {self.settings.issuer} cannot be used: {cause}. Those who "
            "are signed in can go on. Try again later, or tell an operator."
        )
