"""Points a job at the copy of its snapshot, wherever it names its code by an absolute path."""

import os
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.assignment import Launch
from tenure.schemas.files import WORK, FileKind, is_under, parents_of
from tenure.schemas.http.files import RunFiles
from tenure.schemas.system.file_trees import inside

SEARCH_PATHS = ("PATH", "PYTHONPATH")


def moved_into(copy: Path, launch: Launch, listing: RunFiles) -> Launch:
    """A folder among the arguments is likelier to be for output than code, and stays as it is."""
    command, depth = launch.command, len(Path(os.fsdecode(listing.subfolder)).parts)
    top = Path(os.path.normpath(Path(command.folder, *[".."] * depth)))
    code = {e.path: e.kind for e in listing.entries if is_under(e.path, WORK)}
    code |= {parent: FileKind.FOLDER for path in code for parent in parents_of(path)}

    def moved(word: str, kind: FileKind) -> str:
        if not (path := Path(os.path.normpath(word))).is_relative_to(top):
            return word
        relative = path.relative_to(top)
        is_copied = code.get(os.fsencode(os.fsdecode(WORK) / relative)) is kind
        return str(copy / relative) if is_copied else word

    def moved_argv(argv: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(moved(word, FileKind.FILE) for word in argv)

    environment = launch.environment and launch.environment | {
        name: ":".join(moved(each, FileKind.FOLDER) for each in value.split(":"))
        for name, value in launch.environment.items()
        if name in SEARCH_PATHS
    }
    if imported := [str(inside(copy, each)) for each in listing.python_path]:
        own = filter(None, [(environment or {}).get("PYTHONPATH")])
        environment = (environment or {}) | {"PYTHONPATH": ":".join([*own, *imported])}
    command = replace(
        command,
        clean_env=command.clean_env or launch.environment is None,
        argv=moved_argv(command.argv),
        roles=tuple(replace(role, argv=moved_argv(role.argv)) for role in command.roles),
        folder=str(inside(copy, listing.subfolder)),
    )
    return replace(launch, command=command, environment=environment)
