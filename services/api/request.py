"""The request object that routes receive, and the guard that every request passes first."""

import re
from typing import Any

from litestar import Request
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from tenure.schemas.errors import BadInput
from tenure.schemas.formats import PROTOCOL_HEADER, find_protocol_fault
from tenure.schemas.hosts import find_host_name_fault
from tenure.schemas.http.people import TokenView
from tenure.schemas.http.protocol import STEP_HEADER, step_in
from tenure.schemas.notation import is_job_name
from tenure.services.api import checks
from tenure.services.api.auth.credentials import PROOF_HEADER, session_secret
from tenure.services.api.auth.roles import (
    Action,
    require_allowed,
    require_role,
    with_current_rights,
)
from tenure.services.api.backend import Backend
from tenure.services.api.errors import ProtocolMismatch
from tenure.services.api.limits import READ_TIME_BUCKET

_Connection = ASGIConnection[Any, Any, Any, Any]  # a request or a WebSocket
_NOT_IN_QUERY = frozenset({"request", "data"})


class ApiRequest(Request[TokenView, None, Any]):
    """A request whose `user` is the caller's token, set by `guard`."""

    @property
    def backend(self) -> Backend:
        backend: Backend = self.app.state.backend
        return backend

    async def json(self) -> Any:
        """Decode the body straight to the route's type, so that an error names the field."""
        expected = self.route_handler.parsed_data_field
        assert expected is not None
        return checks.decoded(await self.body(), expected.annotation)


async def guard(request: _Connection, route: BaseRouteHandler) -> None:
    """Authenticate the caller, check their role, and apply their limits.

    Each route names the `action` that it needs. One that names none fails here, so no route is left
    open by mistake.
    """
    backend: Backend = request.app.state.backend
    action: Action = route.opt["action"]
    token = await backend.authenticator.identify(_authorization(request))
    if (protocol := request.headers.get(PROTOCOL_HEADER)) is not None:
        _check_protocol(protocol)
    # A client sends the last step that it saw, so it reads its own writes at any API.
    await backend.follower.wait_for_step(step_in(request.headers.get(STEP_HEADER)) or 0)
    token = request.scope["user"] = with_current_rights(token, backend.cluster)
    backend.open_requests.watch(request.scope, token)
    backend.token_history.note_use(token)

    require_role(token, action)
    if (host := request.path_params.get("host")) is not None:
        if fault := find_host_name_fault(host):
            raise BadInput(fault)
        require_allowed(token, action, host)

    bucket = backend.rate_limiter.admit(token, host, str(request.scope.get("method")))
    request.scope["state"][READ_TIME_BUCKET] = bucket
    backend.in_flight.admit(request.scope, token, host)
    # Each of an agent's routes has its own quota, so a flood of reports cannot stop heartbeats.
    quota = request.scope["path_template"] if action is Action.BE_AGENT else action
    backend.write_quotas.charge_to(token, quota)

    known = route.parsed_fn_signature.parameters.keys() - _NOT_IN_QUERY - request.path_params.keys()
    if unknown := request.query_params.keys() - known:
        takes = ", ".join(sorted(known)) or "none"
        raise BadInput(f"there is no parameter {min(unknown)[:64]!r}. This route takes: {takes}.")

    # Routes get a job's id in place of its name. That may take a query, so the limits come first.
    if is_job_name(job := request.path_params.get("id", "")):
        id = await backend.names.resolve(job, token.user, unique=action is Action.DELETE_OUTPUT)
        request.scope["path_params"] = request.path_params | {"id": id}  # The old one is cached.
    backend.run_tokens.require_own_job(token, action, request.path_params.get("id"))


def cookie_name(request: _Connection) -> str:
    """Browsers share cookies among a host's ports, so each cluster's has its own name."""
    return f"tenure-{request.app.state.backend.follower.replica.head.origin[:12]}"


def session_secret_of(request: _Connection) -> str | None:
    """The secret of the browser's session, if the request has both the cookie and the proof."""
    cookie, proof = request.cookies.get(cookie_name(request)), request.headers.get(PROOF_HEADER)
    return session_secret(cookie, proof) if cookie and proof else None


def _check_protocol(protocol: str) -> None:
    if not re.fullmatch(r"[0-9]{1,9}", protocol):
        raise BadInput(f"{PROTOCOL_HEADER} is {protocol[:40]!r}. Send a whole number.")
    if fault := find_protocol_fault(int(protocol)):
        raise ProtocolMismatch(fault)


def _authorization(request: _Connection) -> str:
    """A browser session's secret is treated as a bearer token."""
    return request.headers.get("authorization") or f"Bearer {session_secret_of(request) or ''}"
