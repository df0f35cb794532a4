"""`tenure slurm install` and `tenure completion`: set up the user's shell."""

import shlex
import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

import shtab

from tenure.services.cli.main import COMMANDS, configure_command
from tenure.services.cli.output.terminal import note, print_line
from tenure.services.slurm.install import install

_FOLDER_METAVARS = ("DIR", "FOLDER")
_FILE_METAVARS = ("FILE", "PATH", "COMMAND")


def configure_slurm(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="install")
    action = actions.add_parser("install", help="put sbatch, srun and the rest in a folder")
    action.add_argument("folder", type=Path, metavar="DIR", help="created if it does not exist")
    action.add_argument("--force", action="store_true", help="replace existing files")


def run_slurm(args: Namespace) -> None:
    folder = args.folder.expanduser().absolute()
    paths = install(folder, args.force)
    print_line(f"{folder} has {', '.join(path.name for path in paths)}")
    if shutil.which(paths[0].name) != str(paths[0]):
        note(f'To use them: export PATH={shlex.quote(str(folder))}:"$PATH"')


def configure_completion(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Save it as ~/.local/share/bash-completion/completions/tenure, "
        "or for zsh as _tenure in a folder of $fpath."
    )
    parser.add_argument("shell", choices=("bash", "zsh"))


def run_completion(args: Namespace) -> None:
    """The script lists every flag itself, so pressing Tab does not start Python."""
    root = ArgumentParser(prog="tenure")
    commands = root.add_subparsers()
    for name, (_, summary) in COMMANDS.items():
        configure_command(name, commands.add_parser(name, help=summary, description=summary))
    _mark_paths(root)
    print(shtab.complete(root, args.shell))


def _mark_paths(parser: ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action.choices, dict):  # These are the parsers of subcommands.
            for each in action.choices.values():
                _mark_paths(each)
        elif action.metavar in _FOLDER_METAVARS:
            vars(action)["complete"] = shtab.DIRECTORY
        elif action.metavar in _FILE_METAVARS or action.type is Path:
            vars(action)["complete"] = shtab.FILE
