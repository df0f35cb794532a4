"""The calls about people and their tokens."""

from collections.abc import Sequence
from typing import Literal

from tenure.schemas.errors import BadInput
from tenure.schemas.http.people import (
    Departure,
    Link,
    Me,
    PeopleRequest,
    PeopleResult,
    PersonEntry,
    PersonView,
    Role,
    TokenRequest,
    TokenView,
)
from tenure.schemas.http.sign_in import SignInCode, SignInStart
from tenure.schemas.options.declarations import Duration
from tenure.services.client.base import BaseClient, request
from tenure.services.client.blocking import call
from tenure.services.client.submission import in_seconds


class PeopleCalls(BaseClient):
    @call
    async def me(self) -> Me:
        """The caller's budgets, their default budget, and what they may do."""
        return await self._ask(request("GET", "me"), Me)

    @call
    async def people(self, budget: str | None = None) -> list[PersonView]:
        """Everybody, or the members and managers of one budget."""
        return await self._ask(request("GET", "people", budget=budget), list[PersonView])

    @call
    async def import_people(
        self,
        people: Sequence[PersonEntry],
        *,
        replace: bool = False,
        tokens: bool = False,
        lifetime: Duration | None = None,
        dry_run: bool = False,
        reason: str = "",
        renewable: bool = False,
    ) -> PeopleResult:
        """Add or update all of these people, or none. With `tokens`, each without one gets one."""
        asked = PeopleRequest(
            tuple(people), replace, tokens, in_seconds(lifetime), dry_run, reason, renewable
        )
        return await self._ask(request("POST", "people", asked), PeopleResult, once=tokens)

    @call
    async def remove_person(
        self, name: str, *, jobs: Literal["cancel", "keep"] | None = None, reason: str = ""
    ) -> Departure:
        """Revoke their tokens and delete their shells. If they have jobs, `jobs` is needed."""
        asked = request("POST", "people/remove", name=name, jobs=jobs, reason=reason or None)
        return await self._ask(asked, Departure, once=True)

    @call
    async def whoami(self, patience: Duration = 2) -> TokenView:
        """Whose token this is. A long `patience` waits for a cluster that is starting."""
        asked = request("GET", "tokens/self")
        return await self._ask(asked, TokenView, retry_for=in_seconds(patience) or 0)

    @call
    async def create_token(
        self,
        user: str,
        *,
        role: Role | str = Role.RESEARCHER,
        budgets: Sequence[str] = (),
        lifetime: Duration | None = None,
        renewable: bool = False,
    ) -> TokenView:
        """Make a token, whose `secret` is shown only now. The first budget is the default.

        If it is `renewable`, its `lifetime` counts from its last use.
        """
        named = (budgets,) if isinstance(budgets, str) else tuple(budgets)
        asked = TokenRequest(user, _role(role), named, in_seconds(lifetime), renewable)
        return await self._ask(request("POST", "tokens", asked), TokenView, once=True)

    @call
    async def tokens(self, *, ended: bool = False) -> list[TokenView]:
        """The caller's valid tokens, without their secrets. An administrator sees everyone's.

        `ended` adds those that have expired or were revoked.
        """
        return await self._ask(request("GET", "tokens", ended=ended or None), list[TokenView])

    @call
    async def renew_token(self) -> TokenView:
        """Replace this client's token with a new one, which it uses from now on.

        The old one is revoked, so keep the new one's `secret`. One that came from `tenure login`
        is also replaced in its file.
        """
        self._renews_token = True
        token = await self._ask(request("POST", "tokens/self/renew"), TokenView, once=True)
        self._finder.replace_token(token.secret or "")
        return token

    @call
    async def begin_sign_in(self) -> SignInStart:
        """Begin a single sign-on. The page at its `url` ends by showing the person a code."""
        asked = request("POST", "sign-in/begin")._replace(has_token=False)
        return await self._ask(asked, SignInStart, once=True)

    @call
    async def finish_sign_in(
        self, start: SignInStart, code: str, *, role: Role | str | None = None
    ) -> TokenView:
        """Exchange the code for a token, which this client uses from now on."""
        body = SignInCode(code, start.verifier, None if role is None else _role(role))
        asked = request("POST", "sign-in/finish", body, slow=True)._replace(has_token=False)
        token = await self._ask(asked, TokenView, once=True)
        self._finder.use_token(token.secret or "")
        return token

    @call
    async def revoke_token(self, token: int) -> TokenView:
        """Revoke the token with this id."""
        return await self._ask(request("DELETE", f"tokens/{int(token)}"), TokenView, once=True)

    @call
    async def sign_in_link(self, user: str | None = None) -> Link:
        """A one-time link to the dashboard. Only an administrator may name another `user`."""
        return await self._ask(request("POST", "links", user=user), Link)


def _role(name: Role | str) -> Role:
    if name not in list(Role):
        raise BadInput(f"{name!r} is not a role. Use one of {', '.join(Role)}.")
    return Role(name)
