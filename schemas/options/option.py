"""What the declaration of a job option says, and where its value is kept in a `JobRequest`."""

from typing import Any, get_args

from msgspec.structs import replace

from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Command, Container, JobRequest
from tenure.schemas.options.kinds import ValueKind

EMPTY_REQUEST = JobRequest(user="")
# A request may have None for these records. Their fields then have the values given here.
_EMPTY_RECORDS = {"command": Command(argv=(), folder="."), "container": Container(image="")}


class Option(Frozen, frozen=True):
    """One option of a job. Its name is its keyword in Python and its field in the API."""

    kind: ValueKind
    # The field of `JobRequest` that keeps it, such as "needs.hosts". Its default is that field's.
    # With None it is not stored, and the client or the API must act on it in its own code.
    path: str | None
    help: str
    flag: str = ""  # without the dashes, if it is not the name
    metavar: str = ""  # if the kind's own is too vague
    requires: tuple[str, ...] = ()  # At least one of these options must be given with it.
    for_shells: bool = True  # whether `tenure shell` has the flag
    column: str = ""  # its column in trace.csv, if a simulation can honour it

    # `options_of` fills these in from the declaration's line.
    name: str = ""
    python_type: Any = None

    @property
    def default(self) -> Any:
        """Its value, in JSON form, for a job that does not give it."""
        return self.value_in(EMPTY_REQUEST) if self.path else self.kind.empty

    def value_in(self, request: JobRequest) -> Any:
        """Its value in JSON form."""
        stored = self.stored_in(request)
        return None if stored is None else self.kind.from_stored(stored)

    def stored_in(self, request: JobRequest) -> Any:
        assert self.path
        found = request
        for field in self.path.split("."):
            found = _field_of(found, field)
        return found

    def store(self, request: JobRequest, stored: object) -> JobRequest:
        """A copy of the request, with this option set to a value from `to_stored`."""
        assert self.path
        changed: JobRequest = _with_field(request, self.path, stored)
        return changed


def options_of(declarations: type) -> dict[str, Option]:
    """The options that a class in `declarations.py` declares or inherits, by name."""
    options = {}
    for name, annotation in declarations.__annotations__.items():
        python_type, option = get_args(annotation)
        flag, metavar = option.flag or name.replace("_", "-"), option.metavar or option.kind.metavar
        options[name] = replace(
            option, name=name, python_type=python_type, flag=flag, metavar=metavar
        )
    return options


def _field_of(record: object, field: str) -> Any:
    value = getattr(record, field)
    return _EMPTY_RECORDS.get(field) if value is None else value


def _with_field(record: Frozen, path: str, value: object) -> Any:
    field, _, rest = path.partition(".")
    if rest:
        value = _with_field(_field_of(record, field), rest, value)
    return replace(record, **{field: value})
