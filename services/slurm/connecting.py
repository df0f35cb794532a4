"""Finds the cluster, from inside a job as well as from outside."""

import getpass
import os

from tenure.services.client.client import Client


def own_reference() -> str | None:
    """What names the job that this process is in, and no other task of its array."""
    if index := os.environ.get("TENURE_ARRAY_INDEX"):
        return f"{os.environ['TENURE_ARRAY_ID']}_{index}"
    return os.environ.get("TENURE_JOB_ID")


def as_meant(reference: str) -> str:
    """In an array's first task, $SLURM_JOB_ID is the array's id too, but means that task."""
    return (reference == os.environ.get("TENURE_JOB_ID") and own_reference()) or reference


def client_for(reference: str) -> Client:
    """A job acts on itself with its run's credential, so it needs no token of its owner's."""
    is_the_array = reference == os.environ.get("TENURE_ARRAY_ID")
    if is_the_array or as_meant(reference) != own_reference():
        return Client()
    from tenure.services.client.entering import EnteringClient

    return EnteringClient.for_job(int(os.environ["TENURE_JOB_ID"]))


def tenure_users(client: Client, names: list[str], me: bool = False) -> list[str]:
    """`-u $USER` means the caller, even if their token has another name."""
    login = getpass.getuser()
    if not (me or login in names):
        return names
    return [client.whoami().user, *(name for name in names if name != login)]
