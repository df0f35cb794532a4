"""Tells whether an address is loopback, and which account holds a TCP socket on this machine.

A token may travel over loopback with no TLS. But any account can connect to a loopback port, or
listen on a free one, so the kernel is asked who is at the other end, through sock_diag(7).
"""

import os
import socket
import struct
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

LOOPBACK = "127.0.0.1"

_Address = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF  # for the states, and for each half of the cookie
_LISTENING = 10
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_REQUEST = struct.Struct("=BB2xIHH16s16s4xII")  # inet_diag_req_v2
_RESPONSE = struct.Struct("=xB62xII")  # inet_diag_msg: state, uid, inode


class _Socket(NamedTuple):
    state: int
    uid: int


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def client_uid(accepted: socket.socket) -> int | None:
    """The account that made the connection, or None if it has closed it."""
    peer = _find(accepted.getpeername()[:2], accepted.getsockname()[:2])
    return peer.uid if peer and peer.state != _LISTENING else None


def is_from_own_account(accepted: socket.socket) -> bool:
    """Without sock_diag, as on macOS, it looks among the sockets of this account's processes."""
    if hasattr(socket, "AF_NETLINK"):
        return client_uid(accepted) == os.geteuid()
    import psutil

    ends = accepted.getpeername()[:2], accepted.getsockname()[:2]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_own = process.uids().effective == os.geteuid()
            if is_own and ends in [(c.laddr, c.raddr) for c in process.net_connections("tcp")]:
                return True
    return False


def server_uid(connection: socket.socket) -> int | None:
    """The account of the server that the connection was made to, or None if it has gone."""
    remote, local = connection.getpeername()[:2], connection.getsockname()[:2]
    # Until it is accepted, no process holds the other end, so the listener is asked instead. That
    # may accept and close in between, so the other end is tried once more.
    peer = _find(remote, local) or _find(remote, (remote[0], 0)) or _find(remote, local)
    return peer.uid if peer else None


def listener_uid(address: _Address) -> int | None:
    """The account whose listener would accept a connection to that address, if any."""
    listener = _find(address, (address[0], 0))
    return listener.uid if listener else None


def _find(local: _Address, remote: _Address) -> _Socket | None:
    """The socket with those ends, or else the listener at `local`, if a process holds it."""
    try:
        return _ask_kernel(local, remote) if hasattr(socket, "AF_NETLINK") else None
    except OSError:  # Some sandboxes have no sock_diag, and the owner is then unknown.
        return None


def _ask_kernel(local: _Address, remote: _Address) -> _Socket | None:
    family = socket.AF_INET6 if ":" in local[0] else socket.AF_INET
    ports = (socket.htons(port) for _, port in (local, remote))
    hosts = (socket.inet_pton(family, host) for host, _ in (local, remote))
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ANY, *ports, *hosts, _ANY, _ANY)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        reply = kernel.recv(4096)
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:  # an error: remote is no such socket
        return None
    state, uid, inode = _RESPONSE.unpack_from(reply, _HEADER.size)
    return _Socket(state, uid) if inode else None  # A socket that nobody holds may show uid 0.
