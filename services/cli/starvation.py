"""The warning under a listing, when some class of job is left waiting."""

import sys
from contextlib import suppress

from tenure.schemas.errors import TenureError
from tenure.services.cli.terminal import note
from tenure.services.client.client import Client


def warn_of_starvation(client: Client) -> None:
    sys.stdout.flush()
    with suppress(TenureError):  # The listing that was asked for has succeeded.
        if starved := client.starvation():
            others = ", ".join(f"{each.by} {each.name}" for each in starved[1:])
            also = f" Also starved: {others}." if others else ""
            note(f"warning: {starved[0].sentence}{also} `tenure why ID` says what holds a job up.")
