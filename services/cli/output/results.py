"""Does one thing to several jobs or hosts. A bad one does not spare the others."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tenure.schemas.errors import BadInput
from tenure.schemas.wording import printable
from tenure.services.cli.output.tables import print_json
from tenure.services.cli.output.terminal import note
from tenure.services.client.errors import Denied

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
