"""The addresses to which a token may travel with no TLS."""

import socket
import struct
from ipaddress import ip_address
from typing import NamedTuple

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


# MERGED: Which account holds a TCP socket on this machine, as the kernel tells by sock_diag(7).
# MERGED:
# MERGED: Every account on a machine can reach a loopback port, and listen on any that is free.

_Address = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF  # for the states, and for each half of the cookie
_LISTENING = 10
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_QUESTION = struct.Struct("=BB2xIHH16s16s4xII")  # inet_diag_req_v2
_ANSWER = struct.Struct("=xB62xII")  # inet_diag_msg: state, uid, inode


class _Socket(NamedTuple):
    state: int
    uid: int


def client_uid(accepted: socket.socket) -> int | None:
    """Whose process made the connection. None if it has hung up."""
    peer = _find(accepted.getpeername()[:2], accepted.getsockname()[:2])
    return peer.uid if peer and peer.state != _LISTENING else None


def server_uid(connection: socket.socket) -> int | None:
    """Whose server the connection was made to. None if it has gone."""
    there, here = connection.getpeername()[:2], connection.getsockname()[:2]
    # No process holds that end until it is accepted, and the listener may be closed just then.
    peer = _find(there, here) or _find(there, (there[0], 0)) or _find(there, here)
    return peer.uid if peer else None


def listener_uid(address: _Address) -> int | None:
    """Whose listener would take a connection to that address, if anyone's."""
    listener = _find(address, (address[0], 0))
    return listener.uid if listener else None


def _find(local: _Address, remote: _Address) -> _Socket | None:
    """The socket with those ends, or else the listener at `local`, if a process holds it."""
    try:
        return _ask_kernel(local, remote)
    except OSError:  # Some sandboxes have no sock_diag, and the owner is then unknown.
        return None


def _ask_kernel(local: _Address, remote: _Address) -> _Socket | None:
    family = socket.AF_INET6 if ":" in local[0] else socket.AF_INET
    ports = (socket.htons(port) for _, port in (local, remote))
    hosts = (socket.inet_pton(family, host) for host, _ in (local, remote))
    question = _QUESTION.pack(family, socket.IPPROTO_TCP, _ANY, *ports, *hosts, _ANY, _ANY)
    header = _HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + question)
        reply = kernel.recv(4096)
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:  # an error: there is no such socket
        return None
    state, uid, inode = _ANSWER.unpack_from(reply, _HEADER.size)
    return _Socket(state, uid) if inode else None  # One that nobody holds may pass for root's.
