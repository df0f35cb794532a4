"""The names of Unix accounts."""

import os
import pwd


def own_account() -> str:
    return account_name(os.geteuid())


def account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # A container may run under a uid that has no name.
        return f"uid{uid}"
