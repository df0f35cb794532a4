"""Turns the client's keywords into the `Submission` or `Terms` that the API takes."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from inspect import Parameter, signature
from typing import Any, TypeVar, Unpack, get_args

import msgspec

from tenure.schemas.errors import BadInput
from tenure.schemas.http.credentials import without_credentials
from tenure.schemas.http.job_options import Rerun, Submission, Terms
from tenure.schemas.notation import RANDOM_KEY_PREFIX
from tenure.schemas.options.declarations import (
    CHANGEABLE,
    OPTIONS,
    RERUNNABLE,
    Duration,
    JobOptions,
)
from tenure.schemas.options.kinds import Seconds, convert_named
from tenure.schemas.system.accounts import own_umask
from tenure.services.client.commits import find_commit

Function = TypeVar("Function", bound=Callable[..., object])
Words = Sequence[str | os.PathLike[str]]

KEY_BYTES = 12


def shows_keywords(function: Function) -> Function:
    """Lets `help()`, editors' consoles and mocks see each keyword, in place of `**options`."""
    *parameters, _ = (written := signature(function)).parameters.values()
    for option in OPTIONS.values():
        kind, annotation = Parameter.KEYWORD_ONLY, option.python_type
        default = None if type(None) in get_args(annotation) else option.default
        parameters.append(Parameter(option.name, kind, default=default, annotation=annotation))
    vars(function)["__signature__"] = written.replace(parameters=parameters)
    return function


@shows_keywords
def prepare(command: Words = (), **options: Unpack[JobOptions]) -> Submission:
    """Describe one job, with the caller's folder, environment and umask unless others are given.

    With no `key` it gets a random one, so submitting the result twice makes one job.
    """
    if unknown := options.keys() - OPTIONS.keys():
        raise TypeError(f"a job has no option {min(unknown)!r}. help(Client.submit) lists them.")
    fields = _as_json({**options, "folder": options.get("folder") or "."})
    environment = fields.get("environment")
    if environment is None and not fields.get("clean_env"):
        fields["environment"] = _own_environment()
    else:
        fields["environment"] = _sendable(environment or {})
    if not ("commit" in fields or fields.get("snapshot_id")):
        fields["commit"] = find_commit(fields["folder"])
    fields["key"] = _key_in(fields)
    fields.setdefault("umask", own_umask())
    return Submission(
        _command_words(command) if command or not fields.get("roles") else (), **fields
    )


def terms_of(options: Mapping[str, object]) -> Terms:
    if fixed := options.keys() - CHANGEABLE:
        choices = ", ".join(Terms.__struct_fields__)
        raise BadInput(f"a job's {min(fixed)} cannot be changed. These can: {choices}.")
    return Terms(**_as_json(options))


def rerun_of(
    options: Mapping[str, object],
    environment: Mapping[str, str] | None,
    failed: bool,
    cancelled: bool,
) -> Rerun:
    if fixed := options.keys() - RERUNNABLE:
        raise BadInput(f"a rerun cannot be given `{min(fixed)}`. Submit a new job.")
    fields = _as_json(options)
    fields["key"] = _key_in(fields)
    fields["environment"] = None if environment is None else _sendable(environment)
    return Rerun(failed=failed, cancelled=cancelled, **fields)


def keyed(submission: Submission) -> Submission:
    """The submission, with a random key if it has none, so that it is safe to send again."""
    return submission if submission.key else msgspec.structs.replace(submission, key=_random_key())


def in_seconds(duration: Duration | None) -> float | None:
    return None if duration is None else Seconds().from_python(duration)


def _as_json(options: Mapping[str, object]) -> dict[str, Any]:
    """An option that is None is left to its default."""
    return {
        name: convert_named(name, OPTIONS[name].kind.from_python, value)
        for name, value in options.items()
        if value is not None
    }


def _key_in(fields: Mapping[str, Any]) -> str:
    if fields.get("key") == "":  # An unset shell variable gives this, and retries would duplicate.
        raise BadInput("the key is empty. Give text that names this request, or leave it out.")
    return fields.get("key") or _random_key()


def _random_key() -> str:
    return RANDOM_KEY_PREFIX + os.urandom(KEY_BYTES).hex()


def _command_words(command: Words) -> tuple[str, ...]:
    if isinstance(command, str | bytes | os.PathLike) or not command:
        raise BadInput(
            f"the command is a list of words, not {command!r}. "
            "Write ['python', 'train.py'], or for a shell ['sh', '-c', 'make && ./train']."
        )
    words = [os.fsdecode(w) if isinstance(w, bytes | os.PathLike) else str(w) for w in command]
    if isinstance(command[0], os.PathLike) and "/" not in words[0]:
        words[0] = f"./{words[0]}"  # `Path` drops the dot, and the program would be sought in PATH.
    return tuple(words)


def _own_environment() -> dict[str, str]:
    """It is cached until it changes, as decoding it would be most of the work of `prepare`."""
    undecoded = getattr(os.environ, "_data", os.environ)
    return dict(_cached_environment(tuple(undecoded.items())))


@lru_cache(1)
def _cached_environment(cache_key: object) -> dict[str, str]:
    return _sendable(os.environ)


def _sendable(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables without Tenure's own credentials, and without those that JSON cannot hold."""
    sendable = {}
    for name, value in without_credentials(environment).items():
        try:
            f"{name}{value}".encode()
        except UnicodeEncodeError:
            warnings.warn(f"the job does not get {name!r}: it is not UTF-8 text.", stacklevel=2)
        else:
            sendable[name] = str(value)
    return sendable
