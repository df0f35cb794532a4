"""Finds the cluster, from inside a job as well as from outside."""

import getpass

from tenure.services.client.client import Client
from tenure.services.client.own_job import own_reference


def client_for(*references: str) -> Client:
    """A job acts on itself with its run's credential, so it needs no token of its owner's."""
    if references != (own_reference(),):
        return Client()
    from tenure.services.client.entering import EnteringClient

    return EnteringClient.for_job(*references)


def tenure_users(client: Client, names: list[str], me: bool = False) -> list[str]:
    """`-u $USER` means the caller, even if their token has another name."""
    login = getpass.getuser()
    if not (me or login in names):
        return names
    return [client.whoami().user, *(name for name in names if name != login)]
