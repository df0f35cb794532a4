"""Turns what a caller writes into the `Submission` that the API takes."""

import math
import operator
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any, SupportsIndex

import msgspec

from tenure.schemas.errors import BadInput
from tenure.schemas.http.credentials import without_credentials
from tenure.schemas.http.jobs import Submission, Terms
from tenure.schemas.notation import RANDOM_KEY_PREFIX, JobId, format_indices, parse_reference
from tenure.schemas.units import parse_duration, seconds

Duration = float | str | timedelta
Texts = str | Iterable[str]
JobIds = JobId | Iterable[JobId]

KEY_BYTES = 12

_UMASK_LOCK = threading.Lock()


def prepare(
    command: Sequence[str | os.PathLike[str]],
    *,
    gpus: float | None = None,
    gpu_part: float | None = None,
    gpu_memory: str | None = None,
    cpus: float | None = None,
    memory: str | None = None,
    hosts: int | None = None,
    gpu_models: Texts | None = None,
    labels: Texts | None = None,
    devices: Texts | None = None,
    within: str | None = None,
    host_packing: str | None = None,
    gpu_packing: str | None = None,
    pools: Texts | None = None,
    budget: str | None = None,
    min_runtime: Duration | None = None,
    time_limit: Duration | None = None,
    grace: Duration | None = None,
    requeue: bool = True,
    retries: int | None = None,
    priority: int | None = None,
    name: str | None = None,
    comment: str | None = None,
    array: str | Iterable[int] | None = None,
    after_ok: JobIds = (),
    after_any: JobIds = (),
    after_not_ok: JobIds = (),
    hold: bool = False,
    lease: bool = False,
    key: str | None = None,
    stop_signal: str = "TERM",
    warn_before: Duration | None = None,
    per_gpu: bool = False,
    first_host_only: bool = False,
    output: str | os.PathLike[str] = "",
    errors: str | os.PathLike[str] = "",
    image: str = "",
    runtime: str = "",
    mounts: Texts = (),
    webhook: str | None = None,
    shell: str | None = None,
    slurm: str = "",
    folder: str | os.PathLike[str] = ".",
    environment: Mapping[str, str] | None = None,
    umask: int | None = None,
    user: str | None = None,
) -> Submission:
    """Describe one job, with the caller's folder, environment and umask unless others are given.

    With no `key` it gets a random one, so submitting the result twice makes one job.
    """
    given = dict(locals())
    if key == "":  # as from a variable that is not set: each retry would make another job
        raise BadInput("the key is empty. Give text that names this request, or leave it out.")
    given |= {
        "command": _words(command),
        "folder": _absolute(folder),
        "environment": _own_environment() if environment is None else _sendable(environment),
        "umask": own_umask() if umask is None else umask,
        "key": key or _random_key(),
    }
    return Submission(**_plain(given))


def terms_of(given: Mapping[str, object]) -> Terms:
    if unknown := given.keys() - Terms.__struct_fields__:
        choices = ", ".join(Terms.__struct_fields__)
        raise BadInput(f"a job's {min(unknown)} cannot be changed. These can: {choices}.")
    return Terms(**_plain(given))


def keyed(submission: Submission) -> Submission:
    return submission if submission.key else msgspec.structs.replace(submission, key=_random_key())


def in_seconds(duration: Duration | None) -> float | None:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    return None if duration is None else seconds(parse_duration(duration))


def own_umask() -> int:
    """It can be read only by setting it. A file that another thread makes meanwhile is private."""
    with _UMASK_LOCK:
        os.umask(mask := os.umask(0o077))
    return mask


def _random_key() -> str:
    return RANDOM_KEY_PREFIX + os.urandom(KEY_BYTES).hex()


def _plain(given: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON can hold them. What is None is left to its default."""
    return {
        argument: _READERS[argument](argument, value) if argument in _READERS else value
        for argument, value in given.items()
        if value is not None
    }


def _whole(argument: str, number: int) -> int:
    """NumPy's integers will do, as a sweep's often are."""
    if isinstance(number, bool) or not isinstance(number, SupportsIndex):
        raise BadInput(f"{argument} is {number!r}. Use a whole number, such as {argument}=8.")
    return operator.index(number)


def _amount(argument: str, number: float) -> float:
    """JSON would turn NaN into null, and so into the default."""
    if isinstance(number, SupportsIndex) and not isinstance(number, bool):
        number = operator.index(number)
    if isinstance(number, bool) or not isinstance(number, Real) or not 0 <= number < math.inf:
        raise BadInput(f"{argument} is {number!r}. Use a number from 0 up, such as 1 or 0.25.")
    return number if isinstance(number, int) else float(number)


def _duration(argument: str, duration: Duration) -> float | None:
    return in_seconds(duration)


def _texts(argument: str, texts: Texts) -> tuple[str, ...]:
    if not isinstance(texts, Iterable) or isinstance(texts, Mapping):
        raise BadInput(f"{argument} is {texts!r}. Use text, or a list of texts.")
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _job_ids(argument: str, jobs: JobIds) -> tuple[str, ...]:
    several = jobs if isinstance(jobs, Iterable) and not isinstance(jobs, str) else [jobs]
    return tuple(str(parse_reference(job)) for job in several)


def _array(argument: str, indices: str | Iterable[int]) -> str:
    if isinstance(indices, str):
        return indices
    if not isinstance(indices, Iterable):
        raise BadInput(f"array is {indices!r}. Give its indices, as '0-9' or range(10).")
    return format_indices(_whole("an index", index) for index in indices)


def _path(argument: str, path: str | os.PathLike[str]) -> str:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


_READERS: dict[str, Callable[[str, Any], object]] = {
    **dict.fromkeys(("gpus", "gpu_part", "cpus"), _amount),
    **dict.fromkeys(("hosts", "retries", "priority", "umask"), _whole),
    **dict.fromkeys(("min_runtime", "time_limit", "grace", "warn_before"), _duration),
    **dict.fromkeys(("gpu_models", "labels", "devices", "pools", "mounts"), _texts),
    **dict.fromkeys(("after_ok", "after_any", "after_not_ok"), _job_ids),
    **dict.fromkeys(("output", "errors"), _path),
    "array": _array,
}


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


def _own_environment() -> dict[str, str]:
    """Decoding `os.environ` anew would be most of the work of preparing a job."""
    undecoded = getattr(os.environ, "_data", os.environ)
    return dict(_sendable_as_of(tuple(undecoded.items())))


@lru_cache(1)
def _sendable_as_of(_: object) -> dict[str, str]:
    return _sendable(os.environ)


def _sendable(environment: Mapping[str, str]) -> dict[str, str]:
    sendable = {}
    for name, value in without_credentials(environment).items():
        try:
            f"{name}{value}".encode()
        except UnicodeEncodeError:
            warnings.warn(f"the job does not get {name!r}: it is not UTF-8 text.", stacklevel=2)
        else:
            sendable[name] = str(value)
    return sendable
