"""The link through the HTTP API."""

import asyncio
import ssl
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

from tenure.schemas.assignment import Assignment, Launch
from tenure.schemas.errors import BadInput, TenureError, Unavailable
from tenure.schemas.events import AgentReport, HostJoined
from tenure.schemas.formats import PROTOCOL, PROTOCOL_HEADER, PROTOCOL_MISMATCH_STATUS
from tenure.schemas.http.exec import RUN_CA_FILE, RUN_URL, AttachRequests, Ticket
from tenure.schemas.http.output import OutputUpload
from tenure.schemas.http.protocol import MAX_WAIT_SECONDS, Problem
from tenure.schemas.system.loopback import is_loopback
from tenure.schemas.usage import UsageSampled
from tenure.services.agent.links.link import Listener, OutageLog, Rejected, unwrap_task_error
from tenure.services.agent.patience import FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS, patiently

T = TypeVar("T")

LONG_POLL_SECONDS = 20
ASK_AGAIN_SECONDS = 60  # whether the API serves this agent
CONNECT_SECONDS = 5
REPLY_SECONDS = 40
KEEP_ALIVE_SECONDS = 60  # longer than between two heartbeats, and shorter than the API's
_NOT_NOW = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}


class ApiLink:
    def __init__(self, url: str, token: str, ca_file: Path | None = None) -> None:
        _check_address(url)
        self._url = url.rstrip("/")
        self._reached = False
        self._whereabouts = {RUN_URL: self._url}
        if ca_file is not None:
            self._whereabouts[RUN_CA_FILE] = str(ca_file.absolute())
        self._outages = OutageLog(f"the API at {self._url}")
        self._session = aiohttp.ClientSession(
            # With no limit on connections, a heartbeat never queues behind output or long polls.
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS, ssl=_trust(url, ca_file)
            ),
            headers={
                "Authorization": f"Bearer {token}",
                "Content-Type": "application/json",
                PROTOCOL_HEADER: str(PROTOCOL),
            },
            timeout=aiohttp.ClientTimeout(REPLY_SECONDS, sock_connect=CONNECT_SECONDS),
        )

    @property
    def refusal(self) -> str:
        """Why the API, when it last answered, would not serve this agent's release."""
        return self._outages.refusal

    async def close(self) -> None:
        await self._session.close()

    async def follow(self, listeners: Mapping[str, Listener]) -> None:
        with unwrap_task_error():
            async with asyncio.TaskGroup() as tasks:
                for host, listener in listeners.items():
                    tasks.create_task(self._follow_host(host, listener))

    async def ask_whether_served(self, host: str) -> None:
        """For ever. An idle host on Kafka has nothing else to ask, and would miss an upgrade."""
        asked = time.monotonic()
        while True:
            await asyncio.sleep(LONGEST_RETRY_SECONDS)
            if self.refusal or time.monotonic() - asked >= ASK_AGAIN_SECONDS:
                asked = time.monotonic()
                with suppress(TenureError):  # An outage or a refusal has been logged.
                    await self.assignment(host)

    async def assignment(self, host: str, after: int | None = None, wait: int = 0) -> Assignment:
        query = "" if after is None else f"?after={after}&wait={wait}"
        return self._decode(await self._call("GET", f"{host}/assignment{query}"), Assignment)

    async def fresh_assignment(self, host: str) -> Assignment:
        return await self.assignment(host)

    async def join(self, offer: HostJoined) -> None:
        found = {"condition": offer.condition, "detail": offer.detail}
        query = urlencode(found | {"site_checks": offer.site_checks}, doseq=True)
        await self._call("POST", f"{offer.host.name}/join?{query}", offer.host)

    async def heartbeat(self, host: str) -> None:
        await self._call("POST", f"{host}/heartbeat")

    async def report(self, report: AgentReport) -> None:
        await self._call("POST", f"{report.host}/reports", [report])

    async def sample(self, sample: UsageSampled) -> None:
        await self._call("POST", f"{sample.host}/usage", sample)

    async def launch_details(self, host: str, job: int) -> Launch:
        launch = await self._launch(host, job)
        return msgspec.structs.replace(launch, access=launch.access | self._whereabouts)

    async def knocks(self, host: str, after: int) -> AttachRequests:
        route = f"{host}/knocks?after={after}&wait={MAX_WAIT_SECONDS}"
        return self._decode(await self._call("GET", route, under="relay/agent"), AttachRequests)

    async def line(self, ticket: Ticket) -> aiohttp.ClientWebSocketResponse:
        url = f"{self._url}/v1/relay/lines/{ticket.secret}"
        return await self._session.ws_connect(url, heartbeat=REPLY_SECONDS)

    async def ship(self, job: int, upload: OutputUpload) -> None:
        await self._call("POST", f"{upload.host}/jobs/{job}/output", upload)

    async def _launch(self, host: str, job: int) -> Launch:
        return self._decode(await self._call("GET", f"{host}/jobs/{job}/launch"), Launch)

    async def _follow_host(self, host: str, listener: Listener) -> None:
        while True:
            # After a fault, ask for no step: the cluster that comes back may be another.
            assignment = await patiently(partial(self.assignment, host))
            try:
                while True:
                    listener(assignment)
                    assignment = await self.assignment(host, assignment.step, LONG_POLL_SECONDS)
            except Unavailable:
                await asyncio.sleep(FIRST_RETRY_SECONDS)

    async def _call(
        self, method: str, route: str, body: object = None, under: str = "agent"
    ) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        url = f"{self._url}/v1/{under}/{route}"
        try:
            async with self._session.request(method, url, data=data, allow_redirects=False) as got:
                status, reply = got.status, await got.read()
        except (aiohttp.ClientError, OSError) as error:  # A timeout is an OSError.
            if isinstance(error, aiohttp.ClientSSLError) and not self._reached:
                raise Rejected(
                    f"no secure connection to {self._url}: {error.__cause__}. Check the address, "
                    "and name the certificate of the cluster's authority with --ca-file."
                ) from error
            raise self._outages.failed(str(error) or "it did not answer in time") from error
        if status == PROTOCOL_MISMATCH_STATUS:
            raise self._outages.refused(self._problem(status, reply))
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _NOT_NOW:
            raise self._outages.failed(self._problem(status, reply))
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            raise Rejected(self._problem(status, reply), may_pass=status == HTTPStatus.NOT_FOUND)
        self._reached = True
        self._outages.worked()
        return reply

    def _problem(self, status: int, reply: bytes) -> str:
        try:
            return msgspec.json.decode(reply, type=Problem).error
        except ValueError:
            return f"{self._url} answers with status {status}. See that it is Tenure's API."

    def _decode(self, reply: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(reply, type=kind)
        except ValueError as error:
            raise Rejected(
                f"cannot read what {self._url} answers: {error}. "
                "See that it is Tenure's API, and of this agent's version."
            ) from error


def _check_address(url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.username is not None or parts.query or parts.fragment:
        raise BadInput(f"{url!r} is no address of an API. Write it like https://head.example:8443.")
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise BadInput(
            f"{url} is plain HTTP to another machine, so anyone on the way could read the token "
            "and have commands run here. Serve the API with TLS, and use https://."
        )


def _trust(url: str, ca_file: Path | None) -> ssl.SSLContext | bool:
    if ca_file is None or urlsplit(url).scheme != "https":
        return True
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise BadInput(
            f"cannot read a certificate from {ca_file}: {error.strerror}. "
            "Name the PEM file of the authority that signed the API's certificate."
        ) from error
