"""Commands and flags, from the real parsers: Tenure's, and those that stand in for Slurm's."""

import argparse
from importlib import import_module

from tenure.services.slurm.commands import sacct, scontrol, sinfo, squeue
from tenure.services.slurm.main import COMMANDS as SLURM_COMMANDS
from tenure.services.slurm.options import FlagParser
from tests.docs.parsers import PARSERS, runs_alone, subcommands


def every_parser(parsers=PARSERS):
    for parser in parsers.values():
        if runs_alone(parser):
            yield parser
        yield from every_parser(subcommands(parser))


def describe():
    for parser in every_parser():
        actions = [each for each in parser._actions if not isinstance(each.choices, dict)]
        # On one line, so that a further argument that is needed shows as a change.
        yield " ".join([parser.prog, *(_usage(each) for each in actions if _is_needed(each))])
        for action in actions:
            if action.dest != "help":
                yield from (f"{parser.prog} {line}" for line in _flag(action))


def describe_slurm():
    for name in SLURM_COMMANDS:
        module = vars(import_module(f"tenure.services.slurm.commands.{name}"))
        options = module.get("OPTIONS") or module[name.upper()]
        assert isinstance(options, FlagParser)
        for flag in (each for each in options._by_name.values() if not each.refused):
            value = {"": "", "=": "=VALUE", "?": "[=VALUE]"}[flag.value]
            yield f"{name} --{flag.name}{value}"
            yield from [f"{name} -{flag.letter} is --{flag.name}"] if flag.letter else []
    for name, fields in (("squeue", squeue.FIELDS), ("sinfo", sinfo.FIELDS)):
        for field in fields:
            yield from [f"{name} -o %{field.letter} is {field.title}"] if field.letter else []
            yield from (f"{name} -O {each} is {field.title}" for each in field.names.split())
    yield from (f"sacct --format {name}" for name in sacct.FIELDS)
    yield from (f"scontrol {verb}" for verb in scontrol.VERBS)
    yield from (f"scontrol show {thing}" for thing in (*scontrol.THINGS, *scontrol.HOST_LISTS))


def _is_needed(action):
    return action.required or not action.option_strings


def _usage(action):
    value = action.metavar or action.dest.upper()
    forms = {None: value, 0: "", "?": f"[{value}]", "+": f"{value}..."}
    return " ".join([*action.option_strings[-1:], forms.get(action.nargs, f"[{value}...]")]).strip()


def _flag(action):
    usage, name = _usage(action), (action.option_strings or [action.dest])[-1]
    if action.option_strings:
        has_default = action.nargs != 0 and action.default not in (None, "", [])
        yield f"{usage}, by default {action.default}" if has_default else usage
    yield from (f"{short} is {name}" for short in action.option_strings[:-1])
    if isinstance(action, argparse._AppendAction):
        yield f"{name} may be repeated"
    yield from (f"{name} may be {choice}" for choice in action.choices or ())
