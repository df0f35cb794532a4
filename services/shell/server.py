"""What a keeper is told of its shell and its run."""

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
from tenure.schemas.units import MIB, SECOND, format_duration
from tenure.schemas.wording import plural
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE
from tenure.services.client.exec.client import ShellClient
from tenure.services.shell import workspace
from tenure.services.shell.attached_clients import AttachedClients
from tenure.services.shell.bash import Bash
from tenure.services.shell.saved_state import ShellState, ShellStore
from tenure.services.shell.screen import Screen
from tenure.services.shell.workspace import open_shell_folder

USUAL_SAVE_SECONDS = 60.0
LEAST_SAVE_SECONDS, MOST_SAVE_SECONDS = 0.2, 86400.0


class ShellSettings(NamedTuple):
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


# MERGED: A restorable shell: brought back from its last save, and saved again.

FAULTS = (TenureError, OSError, EOFError, ValueError, tarfile.TarError, zlib.error)


class RestorableShell:
    """Making one raises any of `FAULTS`, and then the last save stays as it is."""

    def __init__(
        self, terms: ShellSettings, screen: Screen, vault: ShellStore, saved: ShellState | None
    ) -> None:
        self._terms = terms
        self._screen = screen
        self._vault = vault
        self._saving = threading.Lock()
        self._is_over = False
        self._left_out = self._fault = ""
        session = saved or ShellState(folder=os.fsencode(terms.folder))
        self._den = open_shell_folder(terms.name, session)
        if not self._den.is_current:
            self._fetch_files()
        self._den.sign(terms.tag)
        self._greet(saved)
        session = self._in_a_folder(session.moved_to(bytes(self._den.path)))
        self.bash = Bash(terms.program, self._den.path, session, screen.its_end)

    def save(self, *, last: bool = False) -> None:
        """The `last` save also clears the host, unless something would be lost with it."""
        with self._saving:
            if self._is_over:
                return
            self._is_over = last
            try:
                self._save()
                self._fault = ""
            except FAULTS as fault:
                if str(fault) != self._fault:
                    self._screen.say(f"The shell could not be saved: {fault}")
                self._fault = str(fault)
            if last and not (self._fault or self._left_out):
                shutil.rmtree(self._den.path, ignore_errors=True)

    def _fetch_files(self) -> None:
        try:
            self._vault.fetch_files(self._den.workspace)
        except FAULTS:
            shutil.rmtree(self._den.path, ignore_errors=True)
            raise

    def _greet(self, saved: ShellState | None) -> None:
        terms, den, say = self._terms, self._den, self._screen.say
        where = f"job {terms.job} on {terms.host}"
        if saved is None:
            say(f"Shell {terms.name} is {where}. Ctrl-\\ detaches, and leaves it running.")
            say(f"Up to {terms.max_workspace_mib} MB of files in $TENURE_WORKSPACE move with it.")
            return
        say(f"Shell {terms.name} is back, as {where}, with its workspace, folder and variables.")
        say("Programs that ran in it have ended, and their memory is not kept.")
        if saved.left_out and not den.is_current:
            there = Path(os.fsdecode(saved.den), "workspace")
            say(f"Not restored: {saved.left_out}. Look on {saved.host}, in {there}.")
        if den.set_aside:
            say(f"Files that an earlier run left on this host are now in {den.set_aside}.")

    def _in_a_folder(self, session: ShellState) -> ShellState:
        if os.access(session.folder + b"/.", os.X_OK):
            return session
        missing = os.fsdecode(session.folder)
        self._screen.say(f"This host has no folder {missing}, so it starts in its workspace.")
        return replace(session, folder=bytes(self._den.workspace))

    def _save(self) -> None:
        terms, bash, den = self._terms, self.bash, self._den
        kept, left_out = workspace.select_files(den.workspace, terms.max_workspace_mib * MIB)
        self._note(left_out)
        session = ShellState(
            den=bytes(den.path),
            tag=terms.tag,
            host=terms.host,
            folder=bash.folder(),
            variables=bash.changes(),
            history=bash.history(),
            scrollback=self._screen.scrollback(),
            left_out=self._left_out,
        )
        self._vault.save(session, den.workspace, kept)

    def _note(self, left_out: list[workspace.WorkspaceFile]) -> None:
        was_whole, self._left_out = not self._left_out, _described(left_out) if left_out else ""
        if was_whole and left_out:
            self._screen.say(
                f"A workspace keeps {self._terms.max_workspace_mib} MB of readable files, smallest "
                f"first. Not saved: {self._left_out}. Put such files on a shared disk."
            )
        elif not (was_whole or left_out):
            self._screen.say("All of the workspace is saved again.")


def _described(entries: list[workspace.WorkspaceFile]) -> str:
    name, size = max(entries, key=lambda each: each.size).name, sum(e.size for e in entries) / MIB
    others = f" and {plural(len(entries) - 1, 'other file')}" if entries[1:] else ""
    return f"{name!r}{others} ({size:,.1f} MB)"


# MERGED: A shell's run from start to end: restore, save as it goes, warn, and close within the grace.

WARNING_SECONDS = 300  # before protection ends
# Parts of the grace: first for whoever is attached, then for the shell's programs, then to save.
PERSON_UNTIL, PROGRAMS_UNTIL = 0.5, 0.75
REST_PER_SAVE = 10  # Saving takes at most about a tenth of the time.
QUIET_SECONDS = 2.0
LAST_WORDS_SECONDS = 1.0
LOOK_SECONDS = 0.05


class ShellServer:
    def __init__(self, terms: ShellSettings) -> None:
        self._terms = terms
        self._client = ShellClient.for_job(terms.job)
        self._screen = Screen()
        self._audience = AttachedClients(terms, self._screen)
        self._endings: SimpleQueue[float | None] = SimpleQueue()  # a stop's time, or an exit

    def run(self) -> int:
        signal.signal(signal.SIGTERM, lambda *_: self._endings.put(time.monotonic()))
        try:
            shell = self._restore()
        except FAULTS as fault:
            name = self._terms.name
            self._screen.say(f"The shell cannot start on {self._terms.host}: {fault}")
            self._screen.say(f"Its save is unchanged. `tenure shell --forget {name}` deletes it.")
            code = 1
        else:
            code = self._keep(shell)
        self._screen.close(code)
        _wait_while(lambda: self._audience, time.monotonic() + LAST_WORDS_SECONDS)
        return code

    def _restore(self) -> RestorableShell:
        vault = ShellStore(self._client, self._terms.job)
        try:
            if saved := vault.session():
                self._screen.carry_on_from(saved.scrollback)
        finally:
            _start(self._audience.admit)  # Whoever waits must also hear why it cannot start.
        return RestorableShell(self._terms, self._screen, vault, saved)

    def _keep(self, shell: RestorableShell) -> int:
        os.close(self._screen.its_end)
        recording = _start(self._screen.record)
        _start(lambda: self._await_exit(shell))
        _start(lambda: self._save_now_and_then(shell))
        _start(self._warn_of_protection)
        if (stopped := self._endings.get()) is not None:
            self._close(shell, stopped)
        recording.join(4 * LOOK_SECONDS)  # What it left running may keep the terminal open.
        saving = _start(lambda: shell.save(last=True))
        saving.join(QUIET_SECONDS)
        if saving.is_alive():
            self._screen.say("Saving the workspace. This goes on if you detach.")
        saving.join()
        code = shell.bash.process.wait()
        return 0 if stopped else code if code >= 0 else 128 - code

    def _await_exit(self, shell: RestorableShell) -> None:
        shell.bash.process.wait()
        self._endings.put(None)

    def _save_now_and_then(self, shell: RestorableShell) -> None:
        while True:
            began = time.monotonic()
            shell.save()
            # A save that waited out an outage must not put the next one off for long.
            rest = min(time.monotonic() - began, self._terms.save_seconds) * REST_PER_SAVE
            time.sleep(max(self._terms.save_seconds, rest))

    def _warn_of_protection(self) -> None:
        until = self._terms.protected_until
        if (left := until - time.time()) > 0:
            lead = min(WARNING_SECONDS, left / 2)
            time.sleep(left - lead)
            self._screen.say(f"Protection ends in {_span(lead)}. Then it may be preempted.")
        else:
            self._screen.say("This shell is not protected, and may be preempted at any time.")

    def _close(self, shell: RestorableShell, stopped: float) -> None:
        grace, bash = self._terms.grace_seconds, shell.bash.process
        _start(shell.save)
        reason = self._reason()
        if self._audience and not reason.startswith("cancelled"):
            until = stopped + PERSON_UNTIL * grace
            left = _span(until - time.monotonic())
            self._screen.say(f"This shell closes in {left}, or when you exit or detach: {reason}.")
            _wait_while(lambda: self._audience and bash.returncode is None, until)
        else:
            self._screen.say(f"This shell closes: {reason}.")
        programs = [each for each in process_tree.all_processes() if each.parent == bash.pid]
        told = next(process_tree.send_stop_signal(programs, signal.SIGTERM, shells_last=False))
        _wait_while(lambda: any(each.exists() for each in told), stopped + PROGRAMS_UNTIL * grace)
        shell.bash.hang_up()

    def _reason(self) -> str:
        with suppress(TenureError):
            job = self._client.job(self._terms.job)
            if job.runs[-1].notice is not None:
                return job.reason.rstrip(".")
        return "it was told to stop"


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _wait_while(condition: Callable[[], object], until: float) -> None:
    while condition() and time.monotonic() < until:
        time.sleep(LOOK_SECONDS)


def _span(seconds: float) -> str:
    return format_duration(max(1, round(seconds)) * SECOND)
