"""The real argument parser of every command, by its words."""

from argparse import ArgumentParser

from tenure.services.cli.main import COMMANDS, configure_command


def _parser_of(word):
    parser = ArgumentParser(prog=f"tenure {word}", allow_abbrev=False)
    configure_command(word, parser)
    return parser


def subcommands(parser):
    return next((each.choices for each in parser._actions if isinstance(each.choices, dict)), {})


def runs_alone(parser):
    return not any(each.required for each in parser._actions if isinstance(each.choices, dict))


def flags(parser):
    """Its subcommands' too."""
    return set(parser._option_string_actions).union(*map(flags, subcommands(parser).values()))


PARSERS = {word: _parser_of(word) for word in COMMANDS}
