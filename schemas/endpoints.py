"""Endpoints: ports that a job names, so that others can find it wherever it runs."""

from collections.abc import Collection, Iterator, Sequence

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import MAX_ENDPOINTS
from tenure.schemas.roles import NAME_RULE, in_variables, is_name

LAST_PORT = 65535


class NamedPort(Frozen, frozen=True):
    """A port on the first host of a job or of its `role`. With 0, each run is given a free one."""

    name: str
    port: int = 0
    role: str = ""


class Endpoint(Frozen, frozen=True):
    """Where a named port is in one run."""

    name: str
    host: str
    address: str
    port: int


def parse_named_port(text: str) -> NamedPort:
    name, colon, port = text.partition(":")
    if not is_name(name):
        raise BadInput(f"{text[:64]!r} is not an endpoint. Write NAME or NAME:PORT. {NAME_RULE}")
    if colon and not (port.isascii() and port.isdigit() and 0 < int(port[:9]) <= LAST_PORT):
        raise BadInput(f"{port[:64]!r} is not a port. Use 1 to {LAST_PORT}, or only the name.")
    return NamedPort(name, int(port or 0))


def format_named_port(named: NamedPort) -> str:
    return f"{named.name}:{named.port}" if named.port else named.name


def address_with_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def endpoint_faults(ports: Sequence[NamedPort], roles: Collection[str]) -> Iterator[str]:
    if len(ports) > MAX_ENDPOINTS:
        yield f"it has {len(ports):,} endpoints. Use at most {MAX_ENDPOINTS}."
    for each in ports:
        if not (is_name(each.name) and 0 <= each.port <= LAST_PORT and each.role in ("", *roles)):
            yield f"the endpoint {each.name[:40]!r} has a wrong name, port or role. {NAME_RULE}"
    if len({in_variables(each.name) for each in ports}) < len(ports):
        yield "two endpoints have the same name. Rename one."
