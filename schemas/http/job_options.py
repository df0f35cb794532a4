"""A job's options in the API's requests and responses.

Each record here inherits its fields from a base that is built from the declarations. Type checkers
cannot see into that, so the views repeat their fields' types for them. A field that is not repeated
works all the same, and is `Any` to them.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import JobRequest
from tenure.schemas.needs import Needs, Packing
from tenure.schemas.options.declarations import CHANGEABLE, OPTIONS, RERUNNABLE
from tenure.schemas.options.kinds import Size
from tenure.schemas.options.option import EMPTY_REQUEST, Option

# In a request, a field with this value is not given. `folder` is absent, as it is required.
_NOT_GIVEN = {
    name: None if name in CHANGEABLE else option.default
    for name, option in OPTIONS.items()
    if name != "folder"
}
_IN_TERMS = [name for name in _NOT_GIVEN if name in CHANGEABLE]
_ONLY_IN_SUBMISSION = [name for name in _NOT_GIVEN if name not in CHANGEABLE]
_ONLY_IN_RERUN = [name for name in OPTIONS if name in RERUNNABLE - CHANGEABLE] + ["environment"]

# `JobView` has a field of its own for each of these, except for the umask, which it never shows.
_NOT_IN_OPTIONS_VIEW = {
    *("gpus", "pools", "budget", "min_runtime", "time_limit", "grace", "requeue", "retries"),
    *("priority", "name", "comment", "array", "hold", "lease", "key", "umask"),
    *("roles", "begin", "max_failures"),
}
_STORED = [option for option in OPTIONS.values() if option.path]
_IN_NEEDS_VIEW = [option for option in _STORED if str(option.path).startswith("needs.")]
_IN_OPTIONS_VIEW = [
    o for o in _STORED if o not in _IN_NEEDS_VIEW and o.name not in _NOT_IN_OPTIONS_VIEW
]


def _request_fields(names: Iterable[str], base: type, are_nullable: bool = False) -> Any:
    fields = []
    for name in names:
        option, default = OPTIONS[name], None if are_nullable else _NOT_GIVEN[name]
        described = msgspec.Meta(description=option.help)
        fields.append((name, Annotated[_json_type(option, default), described], default))
    return msgspec.defstruct("Fields", fields, bases=(base,), kw_only=True)


def _view_fields(options: Iterable[Option]) -> Any:
    fields = []
    for option in options:
        name, default = _in_view(option, EMPTY_REQUEST)
        json_type = int if isinstance(option.kind, Size) else _json_type(option, default)
        fields.append((name, json_type, default))
    return msgspec.defstruct("Fields", fields, bases=(Frozen,), kw_only=True)


def _json_type(option: Option, default: object) -> Any:
    return option.kind.json_type | None if default is None else option.kind.json_type


def _in_view(option: Option, request: JobRequest) -> tuple[str, Any]:
    """Its name and value in a view. A size is a number there, as in `memory_mib`."""
    if isinstance(option.kind, Size):
        return f"{option.name}_mib", option.stored_in(request)
    return option.name, option.value_in(request)


class _StrictBody(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelled option is an error, and a default is not sent."""


class Terms(_request_fields(_IN_TERMS, base=_StrictBody)):  # type: ignore[misc]
    """What a job asks for, and may change while it waits. A null is the default, or no change."""


class Submission(_request_fields(_ONLY_IN_SUBMISSION, base=Terms)):  # type: ignore[misc]
    """A command to run, and the absolute path of the folder to run it in.

    In `after_*`, an array's id stands for all its tasks, and `"12_3"` for one of them. With
    `roles` that each have a command, `command` may be empty.
    """

    command: tuple[str, ...]
    folder: str


class Rerun(_request_fields(_ONLY_IN_RERUN, base=Terms, are_nullable=True)):  # type: ignore[misc]
    """How a rerun differs from the job that it repeats. What is null stays as it was.

    `failed` and `cancelled` choose an array's tasks by their state. With neither, all run again.
    """

    failed: bool = False
    cancelled: bool = False


class NeedsView(_view_fields(_IN_NEEDS_VIEW)):  # type: ignore[misc]
    """What a job asked of its hosts. A 0 stands for the default."""

    if TYPE_CHECKING:
        gpu_part: float
        gpu_memory_mib: int
        cpus: float
        memory_mib: int
        hosts: int
        devices: tuple[str, ...]
        gpu_models: tuple[str, ...]
        labels: tuple[str, ...]
        within: str
        host_packing: Packing | None
        gpu_packing: Packing | None
        exclusive: bool
        roles_apart: bool


class OptionsView(_view_fields(_IN_OPTIONS_VIEW)):  # type: ignore[misc]
    """What a job runs, and its options that only its owner may see."""

    command: tuple[str, ...]
    if TYPE_CHECKING:
        folder: str
        per_gpu: bool
        stop_signal: str
        warn_before: float | None
        output: str
        errors: str
        image: str
        runtime: str
        mounts: tuple[str, ...]
        webhook: str | None
        first_host_only: bool
        shell: str | None
        slurm: str
        secrets: tuple[str, ...]
        notify: tuple[str, ...]
        notify_to: str
        snapshot: bool
        snapshot_id: str
        commit: str
        clean_env: bool


def options_given(terms: Terms) -> dict[str, Any]:
    """The options that a change or a submission gives, by name."""
    fields = msgspec.structs.asdict(terms).items()
    return {n: value for n, value in fields if n in OPTIONS and value != _NOT_GIVEN.get(n)}


def options_changed(rerun: Rerun) -> dict[str, Any]:
    """Unlike in a submission, a default counts as given, since it replaces the old value."""
    fields = msgspec.structs.asdict(rerun).items()
    return {name: value for name, value in fields if name in OPTIONS and value is not None}


@lru_cache(maxsize=256)  # Most jobs of a long list are alike.
def needs_view(needs: Needs) -> NeedsView:
    request = JobRequest("", needs=needs)
    return NeedsView(**dict(_in_view(option, request) for option in _IN_NEEDS_VIEW))


def options_view(request: JobRequest) -> OptionsView | None:
    """None for a job with no command, as in a simulation."""
    if request.command is None:
        return None
    values = dict(_in_view(option, request) for option in _IN_OPTIONS_VIEW)
    return OptionsView(request.command.argv, **values)


def options_shown(view: NeedsView | OptionsView) -> dict[str, Any]:
    """The options in a view that differ from their defaults, in the form that `submit` takes."""
    shown = {}
    for option in _IN_NEEDS_VIEW if isinstance(view, NeedsView) else _IN_OPTIONS_VIEW:
        name, default = _in_view(option, EMPTY_REQUEST)
        if (value := getattr(view, name)) != default:
            is_size = isinstance(option.kind, Size)
            shown[option.name] = option.kind.from_stored(value) if is_size else value
    return shown
