"""Carries requests over aiohttp."""

import aiohttp

from tenure.schemas.http.protocol import STEP_HEADER, step_in
from tenure.schemas.system.loopback import listener_uid
from tenure.services.client.dialogue import (
    CONNECT_SECONDS,
    Reply,
    Request,
    Response,
    unanswered,
    unreachable,
)
from tenure.services.client.endpoint import Endpoint


class AsyncTransport:
    """Opened by the first request, in that request's event loop."""

    def __init__(self) -> None:
        self._sessions: dict[Endpoint, aiohttp.ClientSession] = {}

    async def exchange(self, endpoint: Endpoint, request: Request) -> Reply:
        address = endpoint.address
        try:
            if endpoint.server_uid is not None:
                endpoint.check_server(listener_uid((address.host, address.port)))
        except OSError as error:
            return unreachable(address, error)
        try:
            async with self._session(endpoint).request(
                request.method,
                f"{address}{request.path}",
                data=request.body,
                headers=request.headers(),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=request.timeout),
            ) as response:
                step = step_in(response.headers.get(STEP_HEADER))
                retry_after = response.headers.get("Retry-After")
                return Response(response.status, await response.read(), step, retry_after)
        except aiohttp.ClientConnectorCertificateError as error:
            return unreachable(address, error.certificate_error)
        except aiohttp.ClientConnectorError as error:
            return unreachable(address, error.os_error)
        except aiohttp.ConnectionTimeoutError as error:
            return unreachable(address, error)
        except (aiohttp.ClientError, OSError) as error:
            return unanswered(address, error)

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _session(self, endpoint: Endpoint) -> aiohttp.ClientSession:
        if endpoint not in self._sessions:
            # With a limit on connections, a hundred long polls would hold up every other call.
            connector = aiohttp.TCPConnector(
                limit=0, ssl=endpoint.tls() if endpoint.address.secure else True
            )
            self._sessions[endpoint] = aiohttp.ClientSession(
                connector=connector, headers=endpoint.headers(), trust_env=False
            )
        return self._sessions[endpoint]
