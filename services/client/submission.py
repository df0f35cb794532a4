"""Turns what a caller writes into the `Submission` that the API takes."""

import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import SupportsIndex

import msgspec

from tenure.schemas.api import Submission
from tenure.schemas.errors import BadInput
from tenure.schemas.units import parse_duration, seconds

Duration = float | str | timedelta

# The cluster stores a job's environment, and must not store the means to act as its owner.
WITHHELD_VARIABLES = frozenset({"TENURE_TOKEN"})
KEY_BYTES = 12


def prepare(
    command: Sequence[str | os.PathLike[str]],
    *,
    gpus: int = 0,
    budget: str | None = None,
    min_runtime: Duration | None = None,
    time_limit: Duration | None = None,
    grace: Duration | None = None,
    requeue: bool = True,
    lease: bool = False,
    priority: int = 0,
    name: str = "",
    key: str | None = None,
    folder: str | os.PathLike[str] = ".",
    environment: Mapping[str, str] | None = None,
    user: str | None = None,
) -> Submission:
    """Describe one job, to run in the caller's folder and environment unless others are given.

    With no `key` it gets a random one, so submitting the result twice makes one job.
    """
    if key == "":  # as from a variable that is not set: each retry would make another job
        raise BadInput("the key is empty. Give text that names this request, or leave it out.")
    return Submission(
        command=_words(command),
        folder=_absolute(folder),
        environment=_sendable(os.environ if environment is None else environment),
        gpus=_whole("gpus", gpus),
        budget=budget,
        min_runtime=in_seconds(min_runtime),
        time_limit=in_seconds(time_limit),
        grace=in_seconds(grace),
        requeue=requeue,
        lease=lease,
        priority=_whole("priority", priority),
        name=name,
        key=key or _random_key(),
        user=user,
    )


def keyed(submission: Submission) -> Submission:
    return submission if submission.key else msgspec.structs.replace(submission, key=_random_key())


def in_seconds(duration: Duration | None) -> float | None:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    return None if duration is None else seconds(parse_duration(duration))


def _random_key() -> str:
    return os.urandom(KEY_BYTES).hex()


def _whole(argument: str, number: int) -> int:
    """NumPy's integers will do, as a sweep's often are."""
    if isinstance(number, bool) or not isinstance(number, SupportsIndex):
        raise BadInput(f"{argument} is {number!r}. Use a whole number, such as {argument}=8.")
    return operator.index(number)


def _words(command: Sequence[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(command, str | bytes | os.PathLike) or not command:
        raise BadInput(
            f"the command is a list of words, not {command!r}. "
            "Write ['python', 'train.py'], or for a shell ['sh', '-c', 'make && ./train']."
        )
    words = [os.fsdecode(w) if isinstance(w, bytes | os.PathLike) else str(w) for w in command]
    if isinstance(command[0], os.PathLike) and "/" not in words[0]:
        words[0] = f"./{words[0]}"  # `Path` drops the dot, and the program would be sought in PATH.
    return tuple(words)


def _absolute(folder: str | os.PathLike[str]) -> str:
    try:
        return str(Path(folder).absolute())
    except OSError as error:
        raise BadInput(
            "the current folder no longer exists, so a job cannot run in it. Change to another."
        ) from error


def _sendable(environment: Mapping[str, str]) -> dict[str, str]:
    sendable = {}
    for name, value in environment.items():
        try:
            f"{name}{value}".encode()
        except UnicodeEncodeError:
            warnings.warn(f"the job does not get {name!r}: it is not UTF-8 text.", stacklevel=2)
        else:
            if name not in WITHHELD_VARIABLES:
                sendable[name] = str(value)
    return sendable
