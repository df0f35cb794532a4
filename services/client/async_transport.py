"""Carries the async client's requests, with aiohttp."""

import asyncio
import ssl
from collections.abc import Callable
from typing import TypeVar

import aiohttp

from tenure.schemas.system.loopback import listener_uid
from tenure.services.client.endpoint import Endpoint
from tenure.services.client.transport import (
    CONNECT_SECONDS,
    Request,
    Response,
    unanswered,
    unreachable,
)

T = TypeVar("T")


class AsyncTransport:
    """Its connections belong to the event loop of the first request."""

    def __init__(self) -> None:
        self._sessions: dict[Endpoint, aiohttp.ClientSession] = {}
        self._trusted: dict[Endpoint, ssl.SSLContext | bool] = {}

    async def send(self, endpoint: Endpoint, request: Request) -> Response:
        address = endpoint.address
        try:
            if endpoint.server_uid is not None:
                endpoint.check_server(listener_uid((address.host, address.port)))
        except OSError as error:
            raise unreachable(endpoint, error) from error
        try:
            async with self._session(endpoint).request(
                request.method,
                f"{address}{request.path}",
                data=request.body,
                headers=request.headers(endpoint),
                allow_redirects=False,
                ssl=self._tls(endpoint),
                timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=request.timeout),
            ) as response:
                return Response(response.status, await response.read(), response.headers.get)
        except aiohttp.ClientConnectorCertificateError as error:
            self._trusted.pop(endpoint, None)  # The next request reads the authority's file again.
            raise unreachable(endpoint, error.certificate_error) from error
        except aiohttp.ClientConnectorError as error:
            raise unreachable(endpoint, error.os_error) from error
        except aiohttp.ConnectionTimeoutError as error:
            raise unreachable(endpoint, error) from error
        except (aiohttp.ClientError, OSError) as error:
            raise unanswered(address, error) from error

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def block(self, function: Callable[[], T], /) -> T:
        return await asyncio.to_thread(function)

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _tls(self, endpoint: Endpoint) -> ssl.SSLContext | bool:
        if endpoint not in self._trusted:
            self._trusted[endpoint] = endpoint.tls() or True
        return self._trusted[endpoint]

    def _session(self, endpoint: Endpoint) -> aiohttp.ClientSession:
        if endpoint not in self._sessions:
            # With a limit on connections, a hundred long polls would hold up every other call.
            connector = aiohttp.TCPConnector(limit=0)
            self._sessions[endpoint] = aiohttp.ClientSession(connector=connector, trust_env=False)
        return self._sessions[endpoint]
