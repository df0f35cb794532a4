"""`tenure slurm install`: Slurm's commands, for the scripts and tools that call them."""

import shlex
import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenure.services.cli.terminal import note, plain
from tenure.services.slurm.install import install


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="install")
    installing = actions.add_parser("install", help="put sbatch, srun and the rest in a folder")
    installing.add_argument("folder", type=Path, metavar="DIR", help="it is made if need be")
    installing.add_argument("--force", action="store_true", help="replace others of those names")


def run(args: Namespace) -> None:
    folder = args.folder.expanduser().absolute()
    paths = install(folder, args.force)
    print(plain(f"{folder} has {', '.join(path.name for path in paths)}"))
    if shutil.which(paths[0].name) != str(paths[0]):
        note(f'To use them: export PATH={shlex.quote(str(folder))}:"$PATH"')
