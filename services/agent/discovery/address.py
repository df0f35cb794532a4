"""Finds the address by which other hosts reach this one."""

import socket
from ipaddress import ip_address
from urllib.parse import urlsplit


def address_towards(url: str) -> str:
    """Ours on the route to the API, or else our name. It blocks, and sends the API nothing."""
    try:
        api = urlsplit(url)
        routes = socket.getaddrinfo(api.hostname, api.port or 443, type=socket.SOCK_DGRAM)
        family, kind, protocol, _, address = min(routes, key=lambda route: route[0])  # IPv4 first
        with socket.socket(family, kind, protocol) as route:
            route.connect(address)
            ours: str = route.getsockname()[0]
    except (OSError, ValueError):
        return socket.gethostname()
    # The API is on this machine, so the name that others know it by is ours too.
    is_named = ip_address(ours).is_loopback and api.hostname != "localhost"
    return (api.hostname or ours) if is_named else ours
