"""Puts the commands in a folder, as scripts that call this installation."""

import shlex
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.system.disk import atomic_write
from tenure.services.slurm.main import COMMANDS
from tenure.services.slurm.plan import module_command

HEADER = "#!/bin/sh\n# Written by `tenure slurm install`.\n"


def install(folder: Path, force: bool = False) -> list[Path]:
    paths, python = [folder / name for name in COMMANDS], shlex.join(module_command())
    try:
        if not force and (taken := [path.name for path in paths if _is_foreign(path)]):
            raise BadInput(
                f"{folder} has its own {', '.join(taken)}, perhaps Slurm's. "
                "Choose another folder and put it first in PATH, or replace them with --force."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            with atomic_write(path) as file:
                file.write(f'{HEADER}exec {python} {path.name} "$@"\n'.encode())
            path.chmod(0o755)
    except OSError as error:
        raise BadInput(
            f"cannot write the commands in {folder}: {error.strerror}. Choose another folder."
        ) from error
    return paths


def _is_foreign(path: Path) -> bool:
    return path.exists() and not path.read_bytes().startswith(HEADER.encode())
