"""The name of the account that this process runs as."""

import os
import pwd


def own_account() -> str:
    return account_name(os.geteuid())


def account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # as in a container that was given only a number
        return f"uid{uid}"
