"""Finds the one job that an id on the command line means."""

from tenure.schemas.errors import BadInput
from tenure.services.client.entering import EnteringClient


def client_and_job(reference: str) -> tuple[EnteringClient, int]:
    client = EnteringClient.for_job(int(reference)) if reference.isdigit() else EnteringClient()
    job = client.job(reference)
    if job.tasks:
        raise BadInput(f"{reference} is an array. Name one of its tasks, as in {reference}_0.")
    return client, job.id
