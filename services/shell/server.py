"""A shell's run: restore the shell, save it as it goes, warn, and close it within the grace."""

import os
import shutil
import signal
import tarfile
import threading
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.errors import TenureError
from tenure.schemas.http.exec import SAVE_EVERY
from tenure.schemas.http.jobs import JobView
from tenure.schemas.units import MIB, SECOND, format_duration
from tenure.schemas.wording import plural
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.linux import shell_exit_code
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE
from tenure.services.client.exec_client import ShellClient
from tenure.services.shell import workspace
from tenure.services.shell.attached_clients import AttachedClients
from tenure.services.shell.bash import Bash
from tenure.services.shell.saved_state import ShellState, ShellStore
from tenure.services.shell.screen import Screen
from tenure.services.shell.workspace import open_shell_folder

USUAL_SAVE_SECONDS = 60.0
LEAST_SAVE_SECONDS, MOST_SAVE_SECONDS = 0.2, 86400.0
REST_PER_SAVE = 10  # Saving takes at most about a tenth of the time.
WARNING_SECONDS = 300  # before protection ends
# An attached user has the first half of the grace, and the shell's programs have the next quarter.
# The rest is for the last save.
USER_UNTIL, PROGRAMS_UNTIL = 0.5, 0.75
SLOW_SAVE_SECONDS = 2.0
DETACH_SECONDS = 1.0  # for clients to receive the last of the output
POLL_SECONDS = 0.05

SAVE_ERRORS = (TenureError, OSError, EOFError, ValueError, tarfile.TarError, zlib.error)


class ShellSettings(NamedTuple):
    """What the agent tells the server, on its command line and in its environment."""

    name: str
    max_workspace_mib: int
    folder: str
    program: Sequence[str]
    job: int
    run: int
    host: str
    tag: str
    protected_until: float
    grace_seconds: float
    save_seconds: float

    @classmethod
    def of(cls, arguments: Sequence[str], variables: Mapping[str, str]) -> "ShellSettings":
        name, max_workspace_mib, folder, *program = arguments
        return cls(
            *(name, int(max_workspace_mib), folder, program),
            job=int(variables["TENURE_JOB_ID"]),
            run=int(variables["TENURE_RUN"]),
            host=variables["TENURE_HOST"],
            tag=variables[TAG_VARIABLE],
            protected_until=float(variables["TENURE_PROTECTED_UNTIL"]),
            grace_seconds=float(variables["TENURE_GRACE"]),
            save_seconds=_save_seconds(variables.get(SAVE_EVERY, "")),
        )


def _save_seconds(text: str) -> float:
    with suppress(ValueError):
        return min(max(LEAST_SAVE_SECONDS, float(text)), MOST_SAVE_SECONDS)
    return USUAL_SAVE_SECONDS


class RestorableShell:
    """Restores bash from its last save. If that raises one of `SAVE_ERRORS`, the save is kept."""

    def __init__(
        self, settings: ShellSettings, screen: Screen, store: ShellStore, saved: ShellState | None
    ) -> None:
        self._settings = settings
        self._screen = screen
        self._store = store
        self._saving = threading.Lock()
        self._is_over = False
        self._left_out = self._last_error = ""
        state = saved or ShellState(folder=os.fsencode(settings.folder))
        self._folder = open_shell_folder(settings.name, state.shell_folder, state.tag)
        if not self._folder.is_current:
            self._fetch_files()
        self._folder.write_tag(settings.tag)
        self._greet(saved)
        state = self._with_usable_folder(state.moved_to(bytes(self._folder.path)))
        self.bash = Bash(settings.program, self._folder.path, state, screen.shell_end)

    def save(self, *, last: bool = False) -> None:
        """The `last` save also deletes the shell's folder, unless it holds anything unsaved."""
        with self._saving:
            if self._is_over:
                return
            self._is_over = last
            try:
                self._save()
                self._last_error = ""
            except SAVE_ERRORS as error:
                if str(error) != self._last_error:
                    self._screen.say(f"The shell could not be saved: {error}")
                self._last_error = str(error)
            if last and not (self._last_error or self._left_out):
                shutil.rmtree(self._folder.path, ignore_errors=True)

    def _fetch_files(self) -> None:
        try:
            self._store.fetch_files(self._folder.workspace)
        except SAVE_ERRORS:
            shutil.rmtree(self._folder.path, ignore_errors=True)
            raise

    def _greet(self, saved: ShellState | None) -> None:
        settings, folder, say = self._settings, self._folder, self._screen.say
        where, mib = f"job {settings.job} on {settings.host}", settings.max_workspace_mib
        if saved is None:
            say(f"Shell {settings.name} is {where}. Ctrl-\\ detaches, and leaves it running.")
            say(f"Up to {mib} MB of files in $TENURE_WORKSPACE move with it.")
            return
        say(f"Shell {settings.name} is back, as {where}, with its workspace, folder and variables.")
        say("Programs that ran in it have ended, and their memory is not kept.")
        if saved.left_out and not folder.is_current:
            there = Path(os.fsdecode(saved.shell_folder), "workspace")
            say(f"Not restored: {saved.left_out}. Look on {saved.host}, in {there}.")
        if folder.set_aside:
            say(f"Files that an earlier run left on this host are now in {folder.set_aside}.")

    def _with_usable_folder(self, state: ShellState) -> ShellState:
        if os.access(state.folder + b"/.", os.X_OK):
            return state
        missing = os.fsdecode(state.folder)
        self._screen.say(f"This host has no folder {missing}, so it starts in its workspace.")
        return replace(state, folder=bytes(self._folder.workspace))

    def _save(self) -> None:
        settings, bash, folder = self._settings, self.bash, self._folder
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
        was_whole, self._left_out = not self._left_out, _describe(left_out) if left_out else ""
        if was_whole and left_out:
            self._screen.say(
                f"A workspace keeps {self._settings.max_workspace_mib} MB of readable files, "
                f"smallest first. Not saved: {self._left_out}. Put such files on a shared disk."
            )
        elif not (was_whole or left_out):
            self._screen.say("All of the workspace is saved again.")


def _describe(entries: list[workspace.WorkspaceFile]) -> str:
    name, size = max(entries, key=lambda each: each.size).name, sum(e.size for e in entries) / MIB
    others = f" and {plural(len(entries) - 1, 'other file')}" if entries[1:] else ""
    return f"{name!r}{others} ({size:,.1f} MB)"


class ShellServer:
    def __init__(self, settings: ShellSettings) -> None:
        self._settings = settings
        self._client = ShellClient.for_job(settings.job)
        self._screen = Screen()
        self._clients = AttachedClients(settings.run, settings.tag, self._screen)
        # It gets the time of a SIGTERM, or None when bash exits.
        self._endings: SimpleQueue[float | None] = SimpleQueue()

    def run(self) -> int:
        signal.signal(signal.SIGTERM, lambda *_: self._endings.put(time.monotonic()))
        try:
            shell = self._restore()
        except SAVE_ERRORS as error:
            name = self._settings.name
            self._screen.say(f"The shell cannot start on {self._settings.host}: {error}")
            self._screen.say(f"Its save is unchanged. `tenure shell --forget {name}` deletes it.")
            code = 1
        else:
            code = self._serve(shell)
        self._screen.close(code)
        _wait_while(lambda: self._clients, time.monotonic() + DETACH_SECONDS)
        return code

    def _restore(self) -> RestorableShell:
        store = ShellStore(self._client, self._settings.job)
        try:
            if saved := store.fetch_state():
                self._screen.restore(saved.scrollback)
        finally:
            _start_thread(self._clients.accept)  # A waiting client must also see a failure.
        return RestorableShell(self._settings, self._screen, store, saved)

    def _serve(self, shell: RestorableShell) -> int:
        os.close(self._screen.shell_end)
        recording = _start_thread(self._screen.record)
        _start_thread(lambda: self._await_exit(shell))
        _start_thread(lambda: self._save_periodically(shell))
        _start_thread(self._warn_when_unprotected)
        if (stopped := self._endings.get()) is not None:
            self._close(shell, stopped)
        recording.join(4 * POLL_SECONDS)  # A background process may keep the terminal open.
        saving = _start_thread(lambda: shell.save(last=True))
        saving.join(SLOW_SAVE_SECONDS)
        if saving.is_alive():
            self._screen.say("Saving the workspace. This goes on if you detach.")
        saving.join()
        code = shell_exit_code(shell.bash.process.wait())
        return 0 if stopped else code

    def _await_exit(self, shell: RestorableShell) -> None:
        shell.bash.process.wait()
        self._endings.put(None)

    def _save_periodically(self, shell: RestorableShell) -> None:
        while True:
            began = time.monotonic()
            shell.save()
            # A save that waited out an outage must not put the next one off for long.
            rest = min(time.monotonic() - began, self._settings.save_seconds) * REST_PER_SAVE
            time.sleep(max(self._settings.save_seconds, rest))

    def _warn_when_unprotected(self) -> None:
        """Its owner may lengthen the protection, before the warning or in answer to it."""
        until = self._settings.protected_until
        if until <= time.time():
            self._screen.say("This shell is not protected, and may be preempted at any time.")
        while (left := until - time.time()) > 0:
            lead = min(WARNING_SECONDS, left / 2)
            time.sleep(left - lead)
            if (latest := self._latest_protection(until)) == until:
                self._screen.say(f"Protection ends in {_duration(lead)}. Then it may be preempted.")
                time.sleep(lead)
                latest = self._latest_protection(until)
            until = latest

    def _latest_protection(self, known: float) -> float:
        """The host's time is rounded down, so only one that is a second later is news."""
        with suppress(TenureError):
            until = self._client.job(self._settings.job).runs[-1].protected_until
            return until if until > known + 1 else known
        return known

    def _close(self, shell: RestorableShell, stopped: float) -> None:
        grace, bash = self._settings.grace_seconds, shell.bash.process
        _start_thread(shell.save)
        job = self._stopping_job()
        reason = job.reason.rstrip(".") if job else "it was told to stop"
        if self._clients and not (job and job.cancelled_by):
            until = stopped + USER_UNTIL * grace
            left = _duration(until - time.monotonic())
            self._screen.say(f"This shell closes in {left}, or when you exit or detach: {reason}.")
            _wait_while(lambda: self._clients and bash.returncode is None, until)
        else:
            self._screen.say(f"This shell closes: {reason}.")
        programs = process_tree.children_of(bash.pid)
        signalled = next(process_tree.send_stop_signal(programs, signal.SIGTERM))
        _wait_while(lambda: any(p.exists() for p in signalled), stopped + PROGRAMS_UNTIL * grace)
        shell.bash.hang_up()

    def _stopping_job(self) -> JobView | None:
        with suppress(TenureError):
            job = self._client.job(self._settings.job)
            if job.runs[-1].notice is not None:
                return job
        return None


def _start_thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _wait_while(condition: Callable[[], object], until: float) -> None:
    while condition() and time.monotonic() < until:
        time.sleep(POLL_SECONDS)


def _duration(seconds: float) -> str:
    return format_duration(max(1, round(seconds)) * SECOND)
