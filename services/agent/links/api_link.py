"""The link through the HTTP API. Assignments come by long polling, and reports go by POST."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

import aiohttp
import msgspec

from tenure.schemas.assignment import Assignment, ImageId, Launch
from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.events import AgentReport, HostJoined
from tenure.schemas.formats import PROTOCOL, PROTOCOL_HEADER, PROTOCOL_MISMATCH_STATUS
from tenure.schemas.http.exec import RUN_CA_FILE, RUN_URL, AttachRequests, Ticket
from tenure.schemas.http.output import OutputUpload
from tenure.schemas.http.protocol import MAX_WAIT_SECONDS, Problem
from tenure.schemas.http.tokens import ROTATE_HEADER
from tenure.schemas.system.loopback import is_loopback
from tenure.schemas.system.retry import FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, retry
from tenure.schemas.usage import UsageSampled
from tenure.services.agent.blocking_call import wait_for_event
from tenure.services.agent.links.files_link import FilesLink
from tenure.services.agent.links.host_token import HostToken
from tenure.services.agent.links.link import (
    Listener,
    OutageLog,
    Rejected,
    RunNotFound,
    TokenRefused,
    unwrap_task_error,
)
from tenure.services.agent.links.trust import Tls, Trust, Untrusted

T = TypeVar("T")

LONG_POLL_SECONDS = 20
CHECK_SECONDS = 60
CONNECT_SECONDS = 5
REPLY_SECONDS = 40
KEEP_ALIVE_SECONDS = 60  # This is longer than the gap between heartbeats, and under the API's own.
CREDENTIALS_POLL_SECONDS = 2.0
_RETRYABLE_STATUSES = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}

logger = logging.getLogger(__name__)


class ApiLink:
    def __init__(self, url: str, token: str | HostToken, ca_file: Path | None = None) -> None:
        _check_url(url)
        self._url = url.rstrip("/")
        self._has_connected = False
        self._run_variables = {RUN_URL: self._url}  # They tell a run how to reach the API.
        if ca_file is not None:
            self._run_variables[RUN_CA_FILE] = str(ca_file.absolute())
        self._outages = OutageLog(f"the API at {self._url}")
        self._token = HostToken(token) if isinstance(token, str) else token
        self._trust = Trust(ca_file if urlsplit(url).scheme == "https" else None)
        self._renewing = asyncio.Lock()
        self._rotation_asked = asyncio.Event()
        self._session = aiohttp.ClientSession(
            # With no limit on connections, a heartbeat never queues behind output or long polls.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            headers={"Content-Type": "application/json", PROTOCOL_HEADER: str(PROTOCOL)},
            timeout=aiohttp.ClientTimeout(REPLY_SECONDS, sock_connect=CONNECT_SECONDS),
        )

    @property
    def refusal(self) -> str:
        """What is wrong with this agent's release, its token or the API's certificate, or ""."""
        return self._outages.refusal

    @property
    def files(self) -> FilesLink:
        return FilesLink(self._call)

    async def close(self) -> None:
        await self._session.close()

    async def follow(self, listeners: Mapping[str, Listener]) -> None:
        with unwrap_task_error():
            async with asyncio.TaskGroup() as tasks:
                for host, listener in listeners.items():
                    tasks.create_task(self._follow_host(host, listener))

    async def _follow_host(self, host: str, listener: Listener) -> None:
        while True:
            # After an outage, name no step: the cluster that comes back may be another one.
            assignment = await retry(partial(self.assignment, host))
            try:
                while True:
                    listener(assignment)
                    assignment = await self.assignment(host, assignment.step, LONG_POLL_SECONDS)
            except Unavailable:
                await asyncio.sleep(FIRST_PAUSE_SECONDS)

    async def watch_refusals(self, host: str) -> None:
        """Calls the API now and then, or an idle agent on Kafka would not know that it cannot."""
        checked_at = time.monotonic()
        while True:
            await asyncio.sleep(LONGEST_PAUSE_SECONDS)
            if self.refusal or time.monotonic() - checked_at >= CHECK_SECONDS:
                checked_at = time.monotonic()
                try:
                    await self.assignment(host)
                except TokenRefused:  # It came from no file, so no other can replace it.
                    raise
                except TenureError:  # `_call` has logged an outage or a refusal.
                    pass

    async def watch_credentials(self) -> None:
        """Takes up a new token or certificate before the old one stops working."""
        logged = ""
        while True:
            await wait_for_event(self._rotation_asked, CREDENTIALS_POLL_SECONDS)
            is_asked = self._rotation_asked.is_set()
            self._rotation_asked.clear()
            with suppress(Unavailable):
                fault = await self._renew(needs_token=is_asked)
                if fault != logged and (logged := fault):
                    logger.warning("%s", fault)

    async def assignment(self, host: str, after: int | None = None, wait: int = 0) -> Assignment:
        """With `after`, it waits up to `wait` seconds for a change since that step."""
        query = "" if after is None else f"?after={after}&wait={wait}"
        return await self._get(f"agent/{host}/assignment{query}", Assignment)

    async def fresh_assignment(self, host: str) -> Assignment:
        return await self.assignment(host)

    async def join(self, event: HostJoined) -> None:
        checks = {"condition": event.condition, "detail": event.detail}
        query = urlencode(checks | {"site_checks": event.site_checks}, doseq=True)
        await self._call("POST", f"agent/{event.host.name}/join?{query}", event.host)

    async def heartbeat(self, host: str) -> None:
        await self._call("POST", f"agent/{host}/heartbeat")

    async def report(self, report: AgentReport) -> None:
        await self._call("POST", f"agent/{report.host}/reports", [report])

    async def sample(self, sample: UsageSampled) -> None:
        await self._call("POST", f"agent/{sample.host}/usage", sample)

    async def launch_details(self, host: str, job: int) -> Launch:
        launch = await self._launch(host, job)
        return msgspec.structs.replace(launch, access=launch.access | self._run_variables)

    async def wanted_images(self, host: str, images: list[ImageId]) -> list[ImageId]:
        query = urlencode({"image": [f"{job}.{run}" for job, run in images]}, doseq=True)
        return await self._get(f"agent/{host}/images?{query}", list[ImageId])

    async def upload_output(self, job: int, upload: OutputUpload) -> None:
        await self._call("POST", f"agent/{upload.host}/jobs/{job}/output", upload)

    async def attach_requests(self, host: str, after: int) -> AttachRequests:
        """Waits for clients that want to enter a run on this host."""
        route = f"relay/agent/{host}/knocks?after={after}&wait={MAX_WAIT_SECONDS}"
        return await self._get(route, AttachRequests)

    async def open_stream(self, ticket: Ticket) -> aiohttp.ClientWebSocketResponse:
        """Opens the WebSocket that the API joins to that of the client with this ticket."""
        url = f"{self._url}/v1/relay/lines/{ticket.secret}"
        connect = partial(self._session.ws_connect, url, heartbeat=REPLY_SECONDS)
        with suppress(aiohttp.ClientSSLError, aiohttp.WSServerHandshakeError):
            return await connect(headers=_bearer(self._token.secret), ssl=self._trust.context)
        with suppress(Unavailable):
            await self._renew(needs_trust=True, needs_token=True)
        return await connect(headers=_bearer(self._token.secret), ssl=self._trust.context)

    async def _launch(self, host: str, job: int) -> Launch:
        return await self._get(f"agent/{host}/jobs/{job}/launch", Launch)

    async def _get(self, route: str, kind: type[T]) -> T:
        reply = await self._call("GET", route)
        try:
            return msgspec.json.decode(reply, type=kind)
        except ValueError as error:
            raise Rejected(
                f"cannot read the answer of {self._url}: {error}. "
                "Check that it is Tenure's API, and of this agent's release."
            ) from error

    async def _call(self, method: str, route: str, body: object = None) -> bytes:
        """If the token or the certificate is refused, it tries again with any that is newer."""
        while True:
            used = self._token.secret, self._trust.context
            try:
                reply = await self._send(method, route, body, self._token.secret)
            except (TokenRefused, Untrusted) as refusal:
                is_token = isinstance(refusal, TokenRefused)
                fault = await self._renew(needs_trust=not is_token, needs_token=is_token)
                if used == (self._token.secret, self._trust.context):
                    raise self._lasting(refusal, fault) from refusal
            else:
                self._has_connected = True
                self._outages.note_success()
                return reply

    def _lasting(self, refusal: Rejected, renewal_fault: str) -> TenureError:
        """An agent that has worked waits for its files to be mended. Any other ends."""
        is_token = isinstance(refusal, TokenRefused)
        message = (renewal_fault or self._token.why_refused()) if is_token else str(refusal)
        if self._has_connected and (self._token.file or not is_token):
            return self._outages.note_refusal(message)
        return type(refusal)(message)

    async def _renew(self, *, needs_trust: bool = False, needs_token: bool = False) -> str:
        """Returns why a new token or certificate cannot be used, or "". The token's comes first."""
        fault = ""
        async with self._renewing:
            for renew in (
                partial(self._trust.renew, self._connect, needs_trust),
                partial(self._token.renew, self._send, needs_token),
            ):
                try:
                    await renew()
                except (Rejected, BadInput) as error:
                    fault = str(error)
                except OSError as error:  # A timeout is one.
                    fault = f"cannot use a file of credentials: {str(error) or 'it hangs'}."
        return fault

    async def _connect(self, tls: Tls) -> None:
        with suppress(TokenRefused):
            await self._send("GET", "tokens/self", None, self._token.secret, tls)

    async def _send(
        self, method: str, route: str, body: object, token: str, tls: Tls | None = None
    ) -> bytes:
        try:
            async with self._session.request(
                method,
                f"{self._url}/v1/{route}",
                data=None if body is None else msgspec.json.encode(body),
                headers=_bearer(token),
                ssl=tls or self._trust.context,
                allow_redirects=False,
            ) as got:
                status, reply = got.status, await got.read()
        except aiohttp.ClientSSLError as error:
            cause = getattr(error.__cause__, "verify_message", None)
            fault = "the API's certificate is not trusted" if cause else "TLS fails"
            raise Untrusted(
                f"{fault} ({cause or error.__cause__}). Check the address, and that "
                "--ca-file has the cluster's current certificate, or its authority's."
            ) from error
        except (aiohttp.ClientError, OSError) as error:  # A timeout is an OSError.
            raise self._outages.note_failure(str(error) or "it did not answer in time") from error
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._error_for(status, reply)
        if ROTATE_HEADER in got.headers and not self._renewing.locked():
            self._rotation_asked.set()
        return reply

    def _error_for(self, status: int, reply: bytes) -> TenureError:
        try:
            message = msgspec.json.decode(reply, type=Problem).error
        except ValueError:
            message = f"{self._url} answers with status {status}. Check that it is Tenure's API."
        if status == HTTPStatus.UNAUTHORIZED:
            return TokenRefused(message)
        if status == PROTOCOL_MISMATCH_STATUS:
            return self._outages.note_refusal(message)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _RETRYABLE_STATUSES:
            return self._outages.note_failure(message)
        return RunNotFound(message) if status == HTTPStatus.NOT_FOUND else Rejected(message)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.username is not None or parts.query or parts.fragment:
        raise BadInput(f"{url!r} is not an API's address. Write it like https://head.example:8443.")
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise BadInput(
            f"{url} is plain HTTP to another machine, so anyone on the way could read the token "
            "and have commands run here. Serve the API with TLS, and use https://."
        )


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}
