"""What commands of every subject share: arguments, actions, and the connection to the API."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from tenure.schemas.errors import BadInput
from tenure.schemas.notation import check_job
from tenure.schemas.units import parse_duration, seconds
from tenure.services.cli.output.terminal import as_sentence, note, print_json, print_line
from tenure.services.client.errors import Denied
from tenure.services.client.own_job import resolve_own_id

if TYPE_CHECKING:
    from tenure.services.client.client import Client

MAX_DIGITS = 18  # A number must fit in SQL's 64 bits.
RESTART_SECONDS = 15  # How long a command waits for a cluster that may be restarting.
Name = TypeVar("Name")
Value = TypeVar("Value")
Run = Callable[[Namespace], int | None]  # returns the exit code; None means 0
AddAction = Callable[[str, Run, str], ArgumentParser]


def connect(*, patient: bool = False) -> "Client":
    """With `patient`, first wait for a cluster that may be in the middle of a restart."""
    from tenure.services.client.client import Client  # `tenure submit` does without it.

    client = Client(on_outage=note)
    if patient:
        client.whoami(patience=RESTART_SECONDS)
    return client


def actions_of(
    parser: ArgumentParser, metavar: str = "ACTION", required: bool = True, abbrev: bool = False
) -> AddAction:
    """Return a function that adds an action, such as the `create` of `tenure token create`.

    With `abbrev` a flag may be cut short. That is only for the actions that allowed it in 0.1.0.
    """
    actions = parser.add_subparsers(metavar=metavar, required=required)

    def add_action(name: str, run: Run, summary: str) -> ArgumentParser:
        action = actions.add_parser(name, help=summary, allow_abbrev=abbrev)
        action.description = as_sentence(summary)
        action.set_defaults(run_command=run)
        add_json(action)
        return action

    return add_action


def add_json(parser: ArgumentParser, help: str = "print JSON, and nothing else") -> None:
    parser.add_argument("--json", action="store_true", help=help)


def add_job(parser: ArgumentParser, help: str = "a job's id or name, or a task: 12_3") -> None:
    parser.add_argument("job", type=job_id, metavar="ID", help=help)


def add_jobs(parser: ArgumentParser) -> None:
    meaning = "the id or name of a job or an array, or one task such as 12_3"
    parser.add_argument("jobs", type=job_id, nargs="+", metavar="ID", help=meaning)


def add_reason(parser: ArgumentParser, help: str = "why, for the history") -> None:
    parser.add_argument("--reason", default="", metavar="TEXT", help=help)


def argument_type(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """Turn a parser's `BadInput` into argparse's error, whose message also names the flag."""

    def read(text: str) -> Value:
        try:
            return parse(text)
        except BadInput as error:
            raise ArgumentTypeError(str(error)) from error

    return read


def job_id(text: str) -> str:
    """Inside an array's first task, that task's id means the task and not the whole array."""
    return resolve_own_id(reference(text))


@argument_type
def reference(text: str) -> str:
    """A job, array or task as typed, with the same meaning inside a job as outside."""
    check_job(text)
    return text


@argument_type
def duration(text: str) -> float:
    return seconds(parse_duration(text))


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= MAX_DIGITS):
        raise ArgumentTypeError(f"{text!r} is not a whole number, such as 12.")
    return int(text)


def positive_int(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 up.")
    return int(text)


def for_each(
    names: Sequence[Name],
    act: Callable[[Name], Value],
    describe: Callable[[Value], str],
    as_json: bool,
) -> int:
    """Act on each job or host, going on past errors. Print the results and return the exit code."""
    done = []
    for name in names:
        try:
            done.append(act(name))
        except (BadInput, Denied) as error:
            note(f"error: {error}")
        else:
            if not as_json:
                print_line(describe(done[-1]))
    if as_json:
        print_json(done)
    return int(len(done) < len(names))
