"""Flags and argument types that several commands share, and the client that they all use."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import TYPE_CHECKING

from tenure.schemas.errors import BadInput
from tenure.schemas.notation import parse_reference
from tenure.schemas.units import parse_duration, seconds
from tenure.services.cli.output.terminal import note
from tenure.services.client.own_job import resolve_own_id

if TYPE_CHECKING:
    from tenure.services.client.client import Client

LONGEST_ID_DIGITS = 18  # SQL holds 64 bits
RESTART_SECONDS = 15


def connect(*, patient: bool = False) -> "Client":
    """A `patient` command may have been started in the middle of a restart."""
    from tenure.services.client.client import Client  # `submit` is quicker without it

    client = Client(on_outage=note)
    if patient:
        client.whoami(patience=RESTART_SECONDS)
    return client


def add_json(parser: ArgumentParser, help: str = "print JSON, and nothing else") -> None:
    parser.add_argument("--json", action="store_true", help=help)


def add_jobs(parser: ArgumentParser) -> None:
    meaning = "a job, a whole array, or one task such as 12_3"
    parser.add_argument("jobs", type=job_id, nargs="+", metavar="ID", help=meaning)


def job_id(text: str) -> str:
    return resolve_own_id(reference(text))


def reference(text: str) -> str:
    """The same inside a job as outside."""
    try:
        parse_reference(text)
    except BadInput as error:
        raise ArgumentTypeError(str(error)) from error
    return text


def identifier(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= LONGEST_ID_DIGITS):
        raise ArgumentTypeError(f"{text!r} is not an id. An id is a whole number, such as 12.")
    return int(text)


def duration(text: str) -> float:
    try:
        return seconds(parse_duration(text))
    except BadInput as error:
        raise ArgumentTypeError(str(error)) from error
