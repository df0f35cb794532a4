"""Signs people in, and keeps their access in step with the provider's directory.

Every `check_every`, one of the APIs uses a person's refresh token to ask about them again.

    the provider confirms them     their budgets follow their groups, and their tokens last for
                                   another `outage_grace`
    it refuses the refresh token   their tokens end
    anything else                  nothing changes, and it is asked again
"""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Collection

from msgspec.structs import replace

from tenure.projections.sql.store.identities import Identity
from tenure.schemas.config.changes import Person
from tenure.schemas.config.sign_in import SignInSettings
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.events import PeopleChanged
from tenure.schemas.http.people import Role, TokenRequest, TokenView
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.http.sign_in import SignInCode, SignInStart
from tenure.schemas.system.accounts import is_system_account
from tenure.schemas.times import wall_clock
from tenure.schemas.units import DAY, MINUTE, seconds
from tenure.services.api.backend import Backend
from tenure.services.api.budgets.changes import BudgetEditor
from tenure.services.api.errors import Forbidden, Throttled, Unauthenticated
from tenure.services.api.limits import TokenBucket
from tenure.services.api.sign_in.claims import name_in, standing_of
from tenure.services.api.sign_in.provider import (
    Grant,
    GrantRefused,
    Provider,
    VagueRefusal,
    nonce_of,
)

UNUSED_FOR = 30 * DAY  # after which a token from a sign-in expires
POLL_SECONDS = 5.0
CHECKS_AT_ONCE = 4
CLAIMED_FOR = 2 * MINUTE  # longer than any one check waits for the provider
RETRY_AFTER = MINUTE
STEPS_PER_SECOND, STEPS_IN_A_BURST = 20, 1000  # Anyone can make the API call the provider.

# Who the journal says changed a person. No name from a provider has a space.
_AUTHOR = TokenView(0, "the directory", Role.ADMIN, (), 0)

logger = logging.getLogger(__name__)


class Directory:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._identities = backend.identities
        self._provider: Provider | None = None
        self._steps = TokenBucket(STEPS_PER_SECOND, STEPS_IN_A_BURST)
        self._last_warning = ""
        self._grants = 0  # how many the provider has given this API
        self._refused_at: dict[Identity, int] = {}  # that number, at a first vague refusal

    @property
    def settings(self) -> SignInSettings:
        return self._backend.cluster.config.sign_in

    async def begin(self, place: str) -> SignInStart:
        """Nothing is stored, so any API can finish it. `place` tells the page what to do then."""
        self._admit()
        state, verifier = f"{place}.{secrets.token_urlsafe(12)}", secrets.token_urlsafe(48)
        return SignInStart(
            await self._current().authorization_url(state, verifier), state, verifier
        )

    async def finish(self, data: SignInCode, note: str) -> TokenView:
        self._admit()
        if not (re.fullmatch("[!-~]+", data.code) and re.fullmatch("[!-~]{64}", data.verifier)):
            raise BadInput("that is not a code of a sign-in. Sign in again, and copy all of it.")
        backend, provider, nonce = self._backend, self._current(), nonce_of(data.verifier)
        settings = provider.settings
        if await backend.tokens.has_sign_in(nonce):
            raise Unauthenticated("that sign-in has been used already. Sign in again.")
        grant = await provider.redeem(data.code, data.verifier)
        self._grants += 1
        claims = await provider.claims_of(grant, nonce)
        user = name_in(settings, claims, settings.user_claim)
        await backend.follower.sync()  # Another API may have just changed the person.
        person, roles = standing_of(backend.cluster, user, claims)
        role = _chosen_role(user, roles, data.role)
        await self._require_ordinary(person, roles)

        if user in await self._identities.users(not_of=settings.issuer):
            await self._revoke(user, (), "the provider was replaced")
        identity, now = Identity(user, settings.issuer, claims["sub"], nonce), wall_clock()
        times = now + settings.outage_grace, now + settings.check_every
        await self._identities.put(identity, grant.refresh_token, *times)
        if not grant.refresh_token:
            self._warn("the provider gives no refresh tokens, so sign-ins end after outage_grace")
        await self._follow(person, roles)
        request = TokenRequest(user, role, lifetime=seconds(UNUSED_FOR), renewable=True)
        token = await backend.tokens.create(request, user, note, sign_in=nonce)
        await backend.token_history.record()
        return replace(token, expires=seconds(min(times[0], now + UNUSED_FOR)))

    async def check_periodically(self) -> None:
        while True:
            await asyncio.sleep(min(POLL_SECONDS, seconds(self.settings.check_every)))
            checks = [
                self.check_due() for _ in range(CHECKS_AT_ONCE if self.settings.issuer else 1)
            ]
            for error in filter(None, await asyncio.gather(*checks, return_exceptions=True)):
                if not isinstance(error, TenureError):
                    logger.error("a check of a sign-in failed", exc_info=error)
                elif self.settings.issuer:
                    self._warn(f"could not check who is still in the directory: {error}")

    async def check_due(self) -> None:
        if not self.settings.issuer:
            return await self._forget_everyone()
        provider, issuer = self._current(), self.settings.issuer
        while identity := await self._identities.claim_due(issuer, wall_clock() + CLAIMED_FOR):
            try:
                await self._check(provider, identity)
            except TenureError as error:
                self._warn(f"could not check who is still in the directory: {error}")
                pause = min(RETRY_AFTER, provider.settings.check_every)
                await self._identities.schedule(identity, wall_clock() + pause)
        return None

    async def _check(self, provider: Provider, identity: Identity) -> None:
        settings, user = provider.settings, identity.user
        if (refresh_token := await self._identities.refresh_token(identity)) is None:
            return await self._identities.end(identity)  # Its key is lost, so it lapses.
        if (grant := await self._refresh(provider, identity, refresh_token)) is None:
            return await self._end(identity, "the provider no longer vouches for its owner")
        if grant.refresh_token:  # Saved at once, since the old one may no longer work.
            await self._identities.replace_refresh_token(identity, grant.refresh_token)
        claims = await provider.claims_of(grant)
        if claims["sub"] != identity.subject:
            raise Unauthenticated(f"the provider answered for someone other than {user}.")
        await self._backend.follower.sync()
        try:
            person, roles = standing_of(self._backend.cluster, user, claims)
            await self._require_ordinary(person, tuple(Role))
        except Forbidden:
            return await self._end(identity, "the provider gives its owner no usable account")
        now = wall_clock()
        until = now + settings.outage_grace if roles else now
        if await self._identities.schedule(identity, now + settings.check_every, until):
            await self._follow(person, roles)
        self._last_warning = ""
        return None

    async def _refresh(self, provider: Provider, identity: Identity, token: str) -> Grant | None:
        """None if the provider refuses this person.

        Some do not say why they refuse. That is about the person, and not about this client, if it
        happens both before and after the provider has accepted somebody else.
        """
        grant = None
        try:
            grant = await provider.refresh(token)
            self._grants += 1
        except GrantRefused:
            pass
        except VagueRefusal:
            if self._refused_at.setdefault(identity, self._grants) == self._grants:
                raise
        self._refused_at.pop(identity, None)
        return grant

    async def _follow(self, person: Person, roles: Collection[Role]) -> None:
        """Tokens are revoked first, since that needs no scheduler."""
        await self._revoke(person.name, roles, "its owner's groups no longer give its role")
        if person != self._backend.cluster.config_state.people.get(person.name):
            editor = await BudgetEditor.of(self._backend, _AUTHOR)
            await editor.send(PeopleChanged((person,), _AUTHOR.user))

    async def _end(self, identity: Identity, note: str) -> None:
        """The refresh token goes last, so that a check which is cut short is made again."""
        now = wall_clock()
        if await self._identities.schedule(identity, now + RETRY_AFTER, until=now):
            await self._revoke(identity.user, (), note)
            await self._identities.end(identity)

    async def _revoke(self, user: str, but: Collection[Role], note: str) -> None:
        tokens = await self._backend.tokens.from_sign_ins(user)
        if ids := [token.id for token in tokens if token.role not in but]:
            await self._backend.revoke(ids, "", note)

    async def _forget_everyone(self) -> None:
        """With sign-in turned off, the tokens that administrators made stand by themselves."""
        if users := await self._identities.users():
            await self._backend.follower.sync()  # It may only just have been turned on.
        for user in users:
            if self._backend.cluster.config_state.version and not self.settings.issuer:
                await self._revoke(user, (), "sign-in was turned off")
                await self._identities.remove(user)

    async def _require_ordinary(self, person: Person, roles: Collection[Role]) -> None:
        """A name from the directory must not carry rights that its groups do not give."""
        account = person.account or person.name
        if await asyncio.to_thread(is_system_account, account, self.settings.min_uid):
            raise Forbidden(
                f"your account would be {account}, which is a system account. Ask an operator to "
                "check account_claim and min_uid in [sign_in]."
            )
        if Role.ADMIN not in roles and await self._has_own_admin_token(person.name):
            raise Forbidden(
                f"{person.name} has an administrator's token here, and you are in none of the "
                "admin_groups. Ask an administrator to add you to one, or to revoke that token."
            )

    async def _has_own_admin_token(self, user: str) -> bool:
        tokens = await self._backend.tokens.all()
        return any(t.user == user and t.role is Role.ADMIN and not t.signed_in for t in tokens)

    def _current(self) -> Provider:
        if self._provider is None or self._provider.settings != self.settings:
            self._provider = Provider(self.settings)
        return self._provider

    def _admit(self) -> None:
        if not self.settings.issuer:
            raise NotFound("this cluster has no single sign-on. Ask an administrator for a token.")
        if self._steps.overdrawn_for(now := time.monotonic()) > 0:
            raise Throttled("too many people are signing in. Try again in a moment.", 1)
        self._steps.spend(1, now)

    def _warn(self, warning: str) -> None:
        if warning != self._last_warning:
            logger.warning("%s", warning)
        self._last_warning = warning


def _chosen_role(user: str, roles: tuple[Role, ...], asked: Role | None) -> Role:
    """A manager's token is a researcher's, whose person manages a budget."""
    if not roles:
        raise Forbidden(
            f"the provider knows you as {user}, but none of your groups has a budget or a role "
            "here. Ask an administrator which group to join."
        )
    role = Role.RESEARCHER if asked is Role.MANAGER else asked or roles[0]
    if role not in roles:
        raise Forbidden(
            f"your groups do not give the role {asked}. Use one of: {', '.join(roles)}."
        )
    return role
