"""A shell's part in being suspended. An image has no files, so the workspace moves beside it.

    before the dump           the server saves as usual, and then calls `park`
    while the run is frozen   `save` stores the files again, just as the dumped programs left them
    once the image is stored  `remove` deletes the shell's folder from the host
    before the restore        `fetch` brings the files, and tells the parked process of the new run

The supervisor runs the last three as `python -m` with this module, the step's name and the server's
arguments. Whichever of them fails, the shell can still come back with its files.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from tenure.schemas.errors import TenureError
from tenure.schemas.units import MIB
from tenure.services.agent.supervisor.suspend.shell_steps import SHELL_SERVER, ShellStep
from tenure.services.client.exec_client import ShellClient
from tenure.services.shell import parked, workspace
from tenure.services.shell.restorable_shell import SAVE_ERRORS, RestorableShell, fetch_folder
from tenure.services.shell.saved_state import ShellState, ShellStore
from tenure.services.shell.screen import Screen
from tenure.services.shell.settings import ParkedShell, ShellSettings


def park(
    settings: ShellSettings, shell: RestorableShell, screen: Screen, had_clients: bool
) -> NoReturn:
    """Replace this process with parked.py. Call it with SIGTERM blocked. It may raise OSError."""
    folder = shell.folder.path
    with screen.changed:  # Any further output stays in the terminal, for the next server to read.
        (folder / parked.SCROLLBACK).write_bytes(screen.scrollback())
        os.set_inheritable(screen.terminal, True)
        left = ParkedShell(str(folder), screen.terminal, shell.bash.pid, screen.end, had_clients)
        argv = [sys.executable, "-I", "-S", parked.__file__, *SHELL_SERVER, *settings.arguments]
        os.execve(argv[0], argv, os.environ | {parked.VARIABLE: json.dumps(left._asdict())})


def save(settings: ShellSettings, store: ShellStore, saved: ShellState) -> None:
    folder = workspace.ShellFolder(Path(os.fsdecode(saved.shell_folder)))
    if saved.tag != settings.tag or not folder.workspace.is_dir():
        raise TenureError("the workspace of this run was not found")
    kept, left_out = workspace.select_files(folder.workspace, settings.max_workspace_mib * MIB)
    state = replace(saved, suspended_job=settings.job, left_out=workspace.describe(left_out))
    store.save(state, folder.workspace, kept)


def remove(settings: ShellSettings, store: ShellStore, saved: ShellState) -> None:
    if saved.tag == settings.tag and not saved.left_out:
        shutil.rmtree(os.fsdecode(saved.shell_folder), ignore_errors=True)


def fetch(settings: ShellSettings, store: ShellStore, saved: ShellState) -> None:
    if saved.suspended_job != settings.job:
        raise TenureError("its last save is not that of its image")
    folder = fetch_folder(settings.name, store, saved)
    if bytes(folder.path) != saved.shell_folder:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise TenureError("the path of its workspace cannot be used on this host")
    folder.write_tag(saved.tag)  # If the restore fails, the server can then use these files.
    (folder.path / "history").write_bytes(saved.history)
    command = [*SHELL_SERVER, *settings.arguments]
    (folder.path / parked.NEXT_RUN).write_text(json.dumps([command, dict(os.environ)]))


def main(arguments: list[str]) -> str | None:
    """Run the step that the first argument names. Returns what went wrong, if anything."""
    steps = {ShellStep.SAVE: save, ShellStep.REMOVE: remove, ShellStep.FETCH: fetch}
    step, settings = steps[ShellStep[arguments[0]]], ShellSettings.of(arguments[1:], os.environ)
    store = ShellStore(ShellClient.for_job(settings.job), settings.job)
    try:
        step(settings, store, store.fetch_state() or ShellState())
    except SAVE_ERRORS as error:
        return str(error)
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
