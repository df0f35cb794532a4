"""A shell's bash and its folder: brought back from the last save, and saved again."""

import os
import shutil
import tarfile
import threading
import zlib
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.errors import TenureError
from tenure.schemas.units import MIB
from tenure.services.shell import parked, workspace
from tenure.services.shell.bash import Bash, start_bash
from tenure.services.shell.saved_state import ShellState, ShellStore
from tenure.services.shell.screen import Screen
from tenure.services.shell.settings import ShellSettings
from tenure.services.shell.workspace import ShellFolder, open_shell_folder

SAVE_ERRORS = (TenureError, OSError, EOFError, ValueError, tarfile.TarError, zlib.error)


def fetch_folder(name: str, store: ShellStore, state: ShellState) -> ShellFolder:
    """Make the shell's folder on this host, with the files of its last save."""
    folder = open_shell_folder(name, state.shell_folder, state.tag)
    if folder.is_current:
        return folder
    try:
        store.fetch_files(folder.workspace)
    except SAVE_ERRORS:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise
    if state.left_out:
        there = Path(os.fsdecode(state.shell_folder), "workspace")
        folder.add_note(f"Not restored: {state.left_out}. Look on {state.host}, in {there}.")
    if folder.set_aside:
        folder.add_note(
            f"Files that an earlier run left on this host are now in {folder.set_aside}."
        )
    return folder


class RestorableShell:
    """Takes over a parked bash, or starts one as it was last saved.

    If that raises one of `SAVE_ERRORS`, the save is kept.
    """

    def __init__(
        self, settings: ShellSettings, screen: Screen, store: ShellStore, saved: ShellState | None
    ) -> None:
        self._settings = settings
        self._screen = screen
        self._store = store
        self._saving = threading.Lock()
        self._is_over = False
        self._left_out = self._last_error = ""
        state, live = saved or ShellState(folder=os.fsencode(settings.folder)), settings.parked
        self.folder = (
            ShellFolder(Path(live.folder)) if live else fetch_folder(settings.name, store, state)
        )
        self.folder.write_tag(settings.tag)
        (self.folder.path / parked.NEXT_RUN).unlink(missing_ok=True)
        self._greet(saved)
        if live:
            self.bash = Bash(live.bash, self.folder.path, state)
            self.bash.renew_run_variables()
        else:
            state = self._with_usable_folder(state.moved_to(bytes(self.folder.path)))
            self.bash = start_bash(settings.program, self.folder.path, state, screen.shell_end)

    def save(self, *, last: bool = False) -> bool:
        """Returns whether it worked.

        The `last` save also deletes the shell's folder, unless it holds anything unsaved.
        """
        with self._saving:
            if self._is_over:
                return False
            self._is_over = last
            try:
                self._save()
                self._last_error = ""
            except SAVE_ERRORS as error:
                if str(error) != self._last_error:
                    self._screen.say(f"The shell could not be saved: {error}")
                self._last_error = str(error)
            if last and not (self._last_error or self._left_out):
                shutil.rmtree(self.folder.path, ignore_errors=True)
            return not self._last_error

    def _greet(self, saved: ShellState | None) -> None:
        settings, say = self._settings, self._screen.say
        name, where = settings.name, f"job {settings.job} on {settings.host}"
        if settings.parked and settings.parked.stopped:
            say("This shell could not be suspended, so its programs cannot be kept.")
        elif settings.parked:
            say(f"Shell {name} is back, as {where}, with its programs and their memory.")
        elif saved:
            say(f"Shell {name} is back, as {where}, with its workspace, folder and variables.")
            say("Programs that ran in it have ended, and their memory is not kept.")
            if saved.suspended_job == settings.job:
                say(f"They were suspended, but not restored. See `tenure job {settings.job}`.")
        else:
            say(f"Shell {name} is {where}. Ctrl-\\ detaches, and leaves it running.")
            say(
                f"Up to {settings.max_workspace_mib} MB of files in $TENURE_WORKSPACE move with it."
            )
        for note in self.folder.take_notes():
            say(note)

    def _with_usable_folder(self, state: ShellState) -> ShellState:
        if os.access(state.folder + b"/.", os.X_OK):
            return state
        missing = os.fsdecode(state.folder)
        self._screen.say(f"This host has no folder {missing}, so it starts in its workspace.")
        return replace(state, folder=bytes(self.folder.workspace))

    def _save(self) -> None:
        settings, bash, folder = self._settings, self.bash, self.folder
        kept, left_out = workspace.select_files(folder.workspace, settings.max_workspace_mib * MIB)
        self._report_left_out(left_out)
        state = ShellState(
            shell_folder=bytes(folder.path),
            tag=settings.tag,
            host=settings.host,
            folder=bash.folder(),
            variables=bash.changes(),
            history=bash.history(),
            scrollback=self._screen.scrollback(),
            left_out=self._left_out,
        )
        self._store.save(state, folder.workspace, kept)

    def _report_left_out(self, left_out: list[workspace.WorkspaceFile]) -> None:
        was_whole, self._left_out = not self._left_out, workspace.describe(left_out)
        if was_whole and left_out:
            self._screen.say(
                f"A workspace keeps {self._settings.max_workspace_mib} MB of readable files, "
                f"smallest first. Not saved: {self._left_out}. Put such files on a shared disk."
            )
        elif not (was_whole or left_out):
            self._screen.say("All of the workspace is saved again.")
