"""The calls about hosts and pools."""

import time
from collections.abc import Callable, Coroutine, Iterable
from datetime import datetime, timedelta
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from tenure.schemas.errors import BadInput
from tenure.schemas.host_choice import parse_host_choice
from tenure.schemas.http.hosts import HostView, NoticeView, PoolView
from tenure.schemas.http.monitoring import SetUp
from tenure.schemas.http.people import Role, TokenRequest, TokenView
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.http.tokens import JOIN_USER
from tenure.schemas.options.declarations import Duration
from tenure.schemas.times import FIRST_UNIX_TIME, parse_time_ahead
from tenure.schemas.units import SECOND, seconds
from tenure.services.client.base import BaseClient, request
from tenure.services.client.blocking import Blocking, call
from tenure.services.client.submission import in_seconds

Moment = datetime | Duration  # A duration counts from now. A number may also be a Unix time.
Hosts = str | Iterable[str]  # each a name, a list such as "h-[1-3]" or a selector such as "rack=r7"
OneOrMany = str | list[str] | tuple[str, ...]  # one host's name, or any `Hosts`

P = ParamSpec("P")
T = TypeVar("T")
One = TypeVar("One", covariant=True)
Many = TypeVar("Many", covariant=True)


class _BoundHostCall(Protocol[P, One, Many]):
    @overload
    def __call__(self, host: str, *args: P.args, **kwargs: P.kwargs) -> One: ...
    @overload
    def __call__(
        self, host: list[str] | tuple[str, ...], *args: P.args, **kwargs: P.kwargs
    ) -> Many: ...


class _HostCall(Protocol[P, T]):
    """What type checkers see: one result for a name, and a list of results for a list."""

    @overload
    def __get__(self, of: Blocking, owner: type) -> _BoundHostCall[P, T, list[T]]: ...
    @overload
    def __get__(
        self, of: object, owner: type
    ) -> _BoundHostCall[P, Coroutine[Any, Any, T], Coroutine[Any, Any, list[T]]]: ...


def _host_call(
    method: Callable[Concatenate[Any, OneOrMany, P], Coroutine[Any, Any, T | list[T]]],
) -> _HostCall[P, T]:
    return cast("_HostCall[P, T]", call(method))


class HostCalls(BaseClient):
    """A call that changes several hosts takes them in turn, and stops at the first error."""

    @call
    async def hosts(self, which: Hosts | None = None) -> list[HostView]:
        """Every host that has joined, or those of them that `which` names."""
        hosts = await self._ask(request("GET", "hosts"), list[HostView])
        if which is None:
            return hosts
        names = {name for text in _texts(which) for name in parse_host_choice(text).among(hosts)}
        return [host for host in hosts if host.name in names]

    @call
    async def pools(self) -> list[PoolView]:
        """Every pool, with its capacity and use, its tiers, and what they have cost."""
        return await self._ask(request("GET", "pools"), list[PoolView])

    @_host_call
    async def drain(self, host: OneOrMany, reason: str = "") -> HostView | list[HostView]:
        """Keep new runs off a host, and preempt each of its runs as its protection ends."""
        return await self._for_hosts(host, "drain", HostView, reason=reason or None)

    @_host_call
    async def plan_maintenance(
        self, host: OneOrMany, empty_by: Moment, until: Moment | None = None, reason: str = ""
    ) -> HostView | list[HostView]:
        """Plan for a host to be empty for a time. The result's `empty_by` may be later."""
        start, end = future_time(empty_by), future_time(until)
        return await self._for_hosts(
            host, "maintenance", HostView, empty_by=start, until=end, reason=reason or None
        )

    @_host_call
    async def undrain(self, host: OneOrMany) -> HostView | list[HostView]:
        """End a drain or maintenance, call off a planned one, or put a broken host back in use."""
        return await self._for_hosts(host, "undrain", HostView)

    @_host_call
    async def reclaim(self, host: OneOrMany, notice: Duration) -> NoticeView | list[NoticeView]:
        """Warn that the provider takes a host back after `notice`. Its runs are preempted now."""
        return await self._for_hosts(host, "reclaim", NoticeView, notice=in_seconds(notice))

    @_host_call
    async def remove_host(self, host: OneOrMany, reason: str = "") -> HostView | list[HostView]:
        """Take a lost host out of the cluster, and return its last state."""
        return await self._for_hosts(host, "remove", HostView, once=True, reason=reason or None)

    @call
    async def create_join_token(self, lifetime: Duration | None = None) -> TokenView:
        """Make a token with which any number of new hosts can join, by default for a day."""
        asked = TokenRequest(JOIN_USER, Role.JOIN, (), in_seconds(lifetime))
        return await self._ask(request("POST", "tokens", asked), TokenView, once=True)

    @_host_call
    async def rotate_token(self, host: OneOrMany) -> TokenView | list[TokenView]:
        """Ask a host to replace the token that it got by joining, and return that token."""
        return await self._for_hosts(host, "rotate-token", TokenView)

    @call
    async def set_up(self) -> SetUp:
        """The commands, room and accounts that each host must have."""
        return await self._ask(request("GET", "set-up"), SetUp)

    async def _for_hosts(
        self, hosts: OneOrMany, action: str, result: type[T], once: bool = False, **query: Any
    ) -> T | list[T]:
        if isinstance(hosts, str) and parse_host_choice(hosts) != ((hosts,), ()):
            raise BadInput(
                f"{hosts[:130]!r} is not one host's name. Put it in a list: [{hosts[:130]!r}]."
            )
        names = await host_names(self, hosts)
        asked = (request("POST", f"hosts/{name}/{action}", **query) for name in names)
        results = [await self._ask(each, result, once=once) for each in asked]
        return results[0] if isinstance(hosts, str) else results


async def host_names(client: BaseClient, hosts: Hosts) -> list[str]:
    """Each name once, and at least one. The API is asked only for the labels of a selector."""
    choices = {text: parse_host_choice(text) for text in _texts(hosts)}
    known: list[HostView] = []
    if any(choice.selectors for choice in choices.values()):
        known = await client._ask(request("GET", "hosts"), list[HostView])
    names = []
    for text, choice in choices.items():
        if not (chosen := choice.among(known)):
            raise NotFound(f"no host matches {text[:130]!r}. `tenure hosts` shows their labels.")
        names += chosen
    return list(dict.fromkeys(names))


def _texts(hosts: Hosts) -> list[str]:
    return [hosts] if isinstance(hosts, str) else list(hosts) or [""]


def future_time(moment: Moment | None) -> float | None:
    """As a Unix time."""
    if isinstance(moment, datetime):
        return moment.timestamp()
    if moment is None or (isinstance(moment, int | float) and moment >= FIRST_UNIX_TIME):
        return moment
    text = moment.total_seconds() if isinstance(moment, timedelta) else moment
    return seconds(parse_time_ahead(str(text), round(time.time() * SECOND)))
