"""A request as the routes see it, and the one guard that every request passes first."""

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
from tenure.services.api import checks, limits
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

_NOT_IN_QUERY = frozenset({"request", "data"})


class ApiRequest(Request[TokenView, None, Any]):
    """Its `user` is the caller's token."""

    @property
    def backend(self) -> Backend:
        backend: Backend = self.app.state.backend
        return backend

    async def json(self) -> Any:
        """Decode straight to the route's type: once, strictly, and naming the field at fault."""
        expected = self.route_handler.parsed_data_field
        assert expected is not None
        return checks.decoded(await self.body(), expected.annotation)


async def guard(call: ASGIConnection[Any, Any, Any, Any], route: BaseRouteHandler) -> None:
    """A route that names no action fails here, so none is open by mistake."""
    backend: Backend = call.app.state.backend
    action: Action = route.opt["action"]
    token = await backend.authenticator.identify(_authorization(call))
    if (protocol := call.headers.get(PROTOCOL_HEADER)) is not None:
        _require_served(protocol)
    await backend.follower.reach(step_in(call.headers.get(STEP_HEADER)) or 0)
    token = call.scope["user"] = with_current_rights(token, backend.cluster)
    backend.open_requests.watch(call.scope, token)
    require_role(token, action)
    backend.run_tokens.require_own_job(token, action, call.path_params.get("id"))
    if (host := call.path_params.get("host")) is not None:
        if fault := find_host_name_fault(host):
            raise BadInput(fault)
        require_allowed(token, action, host)
    payer = backend.throttle.admit(token, host, str(call.scope.get("method")))
    call.scope["state"][READ_TIME_BUCKET] = payer
    limits.admit_in_flight(call.scope, token, host)
    # Each of an agent's routes has its own quota, so that no flood of reports stops heartbeats.
    kind = call.scope["path_template"] if action is Action.BE_AGENT else action
    backend.write_quotas.charge_to(token, kind)

    known = route.parsed_fn_signature.parameters.keys() - _NOT_IN_QUERY - call.path_params.keys()
    if unknown := call.query_params.keys() - known:
        takes = ", ".join(sorted(known)) or "none"
        raise BadInput(f"there is no parameter {min(unknown)[:64]!r}. This route takes: {takes}.")


def cookie_name(call: ASGIConnection[Any, Any, Any, Any]) -> str:
    """Each cluster's differs, as two on one host would share a cookie."""
    return f"tenure-{call.app.state.backend.follower.replica.head.origin[:12]}"


def session_secret_of(call: ASGIConnection[Any, Any, Any, Any]) -> str | None:
    """Its secret, if the request carries both halves."""
    cookie, proof = call.cookies.get(cookie_name(call)), call.headers.get(PROOF_HEADER)
    return session_secret(cookie, proof) if cookie and proof else None


def _require_served(protocol: str) -> None:
    if not re.fullmatch(r"[0-9]{1,9}", protocol):
        raise BadInput(f"{PROTOCOL_HEADER} is {protocol[:40]!r}. Send a whole number.")
    if fault := find_protocol_fault(int(protocol)):
        raise ProtocolMismatch(fault)


def _authorization(call: ASGIConnection[Any, Any, Any, Any]) -> str:
    """A session is presented as a token would be."""
    return call.headers.get("authorization") or f"Bearer {session_secret_of(call) or ''}"
