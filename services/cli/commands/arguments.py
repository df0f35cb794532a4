"""Flags and argument types that several commands share, and the client that they all use."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from tenure.schemas.errors import BadInput
from tenure.schemas.notation import parse_reference
from tenure.schemas.units import parse_duration, seconds
from tenure.schemas.wording import printable
from tenure.services.cli.output.terminal import note, print_json
from tenure.services.client.errors import Denied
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


# MERGED: Does one thing to several jobs or hosts. A bad one does not spare the others.

Name = TypeVar("Name")
View = TypeVar("View")


def for_each(
    names: Sequence[Name],
    act: Callable[[Name], View],
    outcome: Callable[[View], str],
    as_json: bool,
) -> int:
    """Print a line for each, or a JSON list, and give the command's exit code."""
    done = []
    for name in names:
        try:
            done.append(act(name))
        except (BadInput, Denied) as error:
            note(f"error: {error}")
        else:
            if not as_json:
                print(printable(outcome(done[-1])))
    if as_json:
        print_json(done)
    return int(len(done) < len(names))
