"""The flags of `submit`, `run`, `shell` and `change`, made from the declarations of job options."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from tenure.schemas.options.declarations import FLAG_GROUPS, FLAGS
from tenure.schemas.options.kinds import ListOf, Switch
from tenure.schemas.options.option import Option
from tenure.services.cli.commands.arguments import argument_type

NOTATION = "A duration D is seconds, or 90s, 15m, 8h, 7d, 1h30m. A SIZE is like 512M or 10G."


def add_job_flags(parser: ArgumentParser, only: Collection[str] = FLAGS) -> None:
    """`only` names options. A flag that is not given is None, so a job file's value can stay."""
    for title, group in FLAG_GROUPS.items():
        add = parser.add_argument_group(title).add_argument
        for option in (FLAGS[name] for name in group.__annotations__ if name in only):
            (_add_switch if isinstance(option.kind, Switch) else _add_with_value)(add, option)


def given_in(args: Namespace) -> dict[str, Any]:
    """The options whose flags were given, as keywords for the client."""
    return {name: value for name in FLAGS if (value := getattr(args, name, None)) is not None}


def as_flags(options: Mapping[str, Any]) -> Iterator[str]:
    """The words that would give these options on the command line. Some options have no flag."""
    for option, value in ((FLAGS[name], options[name]) for name in options if name in FLAGS):
        if isinstance(kind := option.kind, Switch):
            yield _switch_flag(option, value)
            continue
        if isinstance(kind, ListOf):
            texts = [kind.item.to_text(item) for item in value]
            texts = [",".join(texts)] if kind.commas else texts
        else:
            texts = [kind.to_text(value)]
        for text in texts:
            yield from (f"--{option.flag}", text)


def _add_with_value(add: Callable[..., object], option: Option) -> None:
    add(
        f"--{option.flag}",
        dest=option.name,
        action="extend" if isinstance(option.kind, ListOf) else "store",
        type=argument_type(option.kind.from_text),
        metavar=option.metavar,
        help=option.help.replace("%", "%%"),
    )


def _add_switch(add: Callable[..., object], option: Option) -> None:
    """`--help` leaves out the opposite flag, which is there to override a job file."""
    for value in (True, False):
        flag = _switch_flag(option, value)
        help = option.help.replace("%", "%%") if flag == f"--{option.flag}" else SUPPRESS
        add(flag, dest=option.name, action="store_const", const=value, help=help)


def _switch_flag(option: Option, value: bool) -> str:
    return ("--" if value else "--no-") + option.flag.removeprefix("no-")
