"""The kind of the option `roles`: tables by name, each with a command and some job options.

In a trace's cell and in messages, roles are one line, without their commands:

    trainer gpus=8 leader; rollout gpus=4 hosts=2; reward cpus=4
"""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec

from tenure.schemas.endpoints import NamedPort
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import JobRequest
from tenure.schemas.options.kinds import ListOf, Switch, ValueKind, convert_named
from tenure.schemas.options.option import EMPTY_REQUEST, Option
from tenure.schemas.roles import JobRole, RoleCommand

Tables = Mapping[str, Any]  # of `RoleTables.table_type`, by the role's name


class RoleTables(ValueKind):
    """It stores what the roles need. `commands_in` gives the rest, which is private."""

    metavar = "ROLES"

    def __init__(self, options: Mapping[str, Option]) -> None:
        self.options = options
        fields: list[Any] = [("command", tuple[str, ...], ()), ("leader", bool, False)]
        for name, option in options.items():
            described = msgspec.Meta(description=option.help)
            fields.append((name, Annotated[option.kind.json_type | None, described], None))
        self.table_type: Any = msgspec.defstruct(
            "RoleTerms", fields, bases=(Frozen,), forbid_unknown_fields=True, omit_defaults=True
        )
        self.json_type = dict[str, self.table_type]  # type: ignore[name-defined]

    def from_python(self, value: Any) -> Tables:
        if not isinstance(value, Mapping):
            raise BadInput("it is a dict of dicts, such as {'trainer': {'gpus': 8, ...}, ...}.")
        return {name: convert_named(name, self._table, each) for name, each in value.items()}

    def from_text(self, text: str) -> Tables:
        roles: dict[str, dict[str, object]] = {}
        for name, *words in filter(None, map(_words, text.split(";"))):
            if name in roles:
                raise BadInput(f"the role {name[:40]!r} is given twice. Rename one.")
            terms = roles[name] = {"leader": "leader" in words}
            for key, _, given in (word.partition("=") for word in words if word != "leader"):
                option = self._option(key)
                value = convert_named(key, option.kind.from_text, given)
                earlier = terms.get(option.name)
                terms[option.name] = (*earlier, *value) if isinstance(earlier, tuple) else value
        return self.from_python(roles)

    def to_text(self, value: Tables) -> str:
        return "; ".join(shlex.join((name, *self.words_of(each))) for name, each in value.items())

    def to_stored(self, value: Tables) -> tuple[JobRole, ...]:
        """A job's only role is its leader, whether or not it says so."""
        asked = {name: convert_named(name, self._request, each) for name, each in value.items()}
        return tuple(
            JobRole(name, each.gpus, each.needs, value[name].leader or len(value) == 1)
            for name, each in asked.items()
        )

    def from_stored(self, stored: tuple[JobRole, ...]) -> Tables | None:
        tables = {}
        for role in stored:
            request = JobRequest("", gpus=role.gpus, needs=role.needs)
            values = ((option, option.value_in(request)) for option in self.options.values())
            given = {option.name: value for option, value in values if value != option.default}
            tables[role.name] = self.table_type(leader=role.leader, **given)
        return tables or None

    def commands_in(self, value: Tables) -> tuple[tuple[RoleCommand, ...], tuple[NamedPort, ...]]:
        commands, ports = [], []
        for name, table in value.items():
            own = self._request(table).command
            commands.append(RoleCommand(name, table.command, bool(own and own.per_gpu)))
            ports += [NamedPort(e.name, e.port, name) for e in (own.endpoints if own else ())]
        return tuple(commands), tuple(ports)

    def words_of(self, table: Any) -> Iterator[str]:
        for name, option in self.options.items():
            if (value := getattr(table, name)) is not None:
                kind = option.kind.item if isinstance(option.kind, ListOf) else option.kind
                for each in value if isinstance(option.kind, ListOf) else [value]:
                    text = str(each).lower() if isinstance(kind, Switch) else kind.to_text(each)
                    yield f"{option.flag}={text}"
        yield from ["leader"] if table.leader else []

    def _table(self, given: Any) -> Any:
        if isinstance(given, self.table_type):
            return given
        if not isinstance(given, Mapping):
            raise BadInput("a role is a dict, such as {'gpus': 8, 'command': ['python', 'a.py']}.")
        terms = {name: value for name, value in given.items() if value is not None}
        command, is_leader = terms.pop("command", ()), bool(terms.pop("leader", False))
        if isinstance(command, str | bytes | os.PathLike):
            raise BadInput(f"the command is a list of words, not {command!r}.")
        options = [(self._option(name), value) for name, value in terms.items()]
        values = {o.name: convert_named(o.name, o.kind.from_python, v) for o, v in options}
        return self.table_type(tuple(map(str, command)), is_leader, **values)

    def _option(self, key: str) -> Option:
        for option in self.options.values():
            if key.replace("-", "_") in (option.name, option.flag.replace("-", "_")):
                return option
        choices = ", ".join(("command", "leader", *self.options))
        raise BadInput(f"a role has no {key[:40]!r}. It has {choices}; the rest is the job's.")

    def _request(self, table: Any) -> JobRequest:
        """The role, as if it were a job."""
        if (table.gpus or 0) % 1:
            raise BadInput(f"{table.gpus:g} GPUs is not whole. A role takes whole GPUs.")
        if table.per_gpu and not table.gpus:
            raise BadInput("`per_gpu` works only with `gpus`. Give that too, or remove `per_gpu`.")
        request = EMPTY_REQUEST
        for name, option in self.options.items():
            if (value := getattr(table, name)) is not None:
                request = option.store(request, convert_named(name, option.kind.to_stored, value))
        return request


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise BadInput(f"{text.strip()[:64]!r} has a quote that is not closed.") from None
