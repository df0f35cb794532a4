"""Unix accounts: their names, this process's umask, and who is at a Unix socket's other end."""

import os
import socket
import struct
import threading

_UCRED = struct.Struct("iII")  # pid, uid, gid
_UMASK_LOCK = threading.Lock()
NOBODY_UID = 65534


def own_account() -> str:
    return account_name(os.geteuid())


def account_name(uid: int) -> str:
    import pwd  # The client uses this module too, and loads nothing that only Unix has.

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # A container may run under a uid that has no name.
        return f"uid{uid}"


def is_system_account(name: str, min_uid: int) -> bool:
    """Whether this machine has that account, and not for a person. It may ask a directory."""
    import pwd

    try:
        uid = pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        return False
    return uid < min_uid or uid == NOBODY_UID


def own_umask() -> int:
    """The umask can be read only by setting it. A file made in that instant is made private."""
    with _UMASK_LOCK:
        os.umask(mask := os.umask(0o077))
    return mask


def is_own_account(connection: socket.socket) -> bool:
    """Whether the other end of a Unix socket has our uid. Any account can use an abstract one."""
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
    uid: int = _UCRED.unpack(peer)[1]
    return uid == os.getuid()
