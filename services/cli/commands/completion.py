"""`tenure completion`: a script that the shell keeps, so that pressing Tab starts no Python."""

from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path

import shtab

from tenure.services.cli.main import COMMANDS

_FOLDERS = ("DIR", "FOLDER")
_FILES = ("FILE", "PATH", "COMMAND")


def configure(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Save it as ~/.local/share/bash-completion/completions/tenure, "
        "or for zsh as _tenure in a folder of $fpath."
    )
    parser.add_argument("shell", choices=("bash", "zsh"))


def run(args: Namespace) -> None:
    root = ArgumentParser(prog="tenure")
    commands = root.add_subparsers()
    for word, (module, summary) in COMMANDS.items():
        parser = commands.add_parser(word, help=summary, description=summary)
        import_module(f"tenure.services.cli.commands.{module}").configure(parser)
    _mark_paths(root)
    print(shtab.complete(root, args.shell))


def _mark_paths(parser: ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action.choices, dict):  # The parsers of its commands.
            for each in action.choices.values():
                _mark_paths(each)
        elif action.metavar in _FOLDERS:
            vars(action)["complete"] = shtab.DIRECTORY
        elif action.metavar in _FILES or action.type is Path:
            vars(action)["complete"] = shtab.FILE
