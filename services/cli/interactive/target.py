"""Finds the one job that an id on the command line means."""

from tenure.schemas.errors import BadInput
from tenure.services.client.entering import EnteringClient


def client_and_job(reference: str) -> tuple[EnteringClient, int]:
    client = EnteringClient.for_job(reference)
    job = client.job(reference)
    if job.tasks:
        raise BadInput(f"{job.id} is an array. Name one of its tasks, as in {job.id}_0.")
    return client, job.id
