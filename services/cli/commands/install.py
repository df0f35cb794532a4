"""`tenure slurm install`: Slurm's commands, for the scripts and tools that call them."""

import shlex
import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

import shtab

from tenure.schemas.wording import printable
from tenure.services.cli.main import COMMANDS, configure_command
from tenure.services.cli.output.terminal import note
from tenure.services.slurm.install import install


def configure_slurm(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="install")
    installing = actions.add_parser("install", help="put sbatch, srun and the rest in a folder")
    installing.add_argument("folder", type=Path, metavar="DIR", help="it is made if need be")
    installing.add_argument("--force", action="store_true", help="replace others of those names")


def run_slurm(args: Namespace) -> None:
    folder = args.folder.expanduser().absolute()
    paths = install(folder, args.force)
    print(printable(f"{folder} has {', '.join(path.name for path in paths)}"))
    if shutil.which(paths[0].name) != str(paths[0]):
        note(f'To use them: export PATH={shlex.quote(str(folder))}:"$PATH"')


# MERGED: `tenure completion`: a script that the shell keeps, so that pressing Tab starts no Python.

_FOLDERS = ("DIR", "FOLDER")
_FILES = ("FILE", "PATH", "COMMAND")


def configure_completion(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Save it as ~/.local/share/bash-completion/completions/tenure, "
        "or for zsh as _tenure in a folder of $fpath."
    )
    parser.add_argument("shell", choices=("bash", "zsh"))


def run_completion(args: Namespace) -> None:
    root = ArgumentParser(prog="tenure")
    commands = root.add_subparsers()
    for name, (_, summary) in COMMANDS.items():
        configure_command(name, commands.add_parser(name, help=summary, description=summary))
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
