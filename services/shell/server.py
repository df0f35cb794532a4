"""A shell's run: restore the shell, save it as it goes, warn, and park it or close it in time."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from queue import SimpleQueue

from tenure.schemas.errors import TenureError
from tenure.schemas.http.jobs import JobView
from tenure.schemas.units import SECOND, format_duration
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.linux import shell_exit_code
from tenure.services.agent.supervisor.suspend.shell_steps import PARK_SIGNAL
from tenure.services.client.exec_client import ShellClient
from tenure.services.shell import parked, suspension
from tenure.services.shell.attached_clients import AttachedClients
from tenure.services.shell.restorable_shell import SAVE_ERRORS, RestorableShell
from tenure.services.shell.saved_state import ShellStore
from tenure.services.shell.screen import Screen
from tenure.services.shell.settings import ShellSettings

REST_PER_SAVE = 10  # Saving takes at most about a tenth of the time.
WARNING_SECONDS = 300  # before protection ends
# An attached user has the first half of the grace, and the shell's programs have the next quarter.
# The rest is for the last save.
USER_UNTIL, PROGRAMS_UNTIL = 0.5, 0.75
SLOW_SAVE_SECONDS = 2.0
DETACH_SECONDS = 1.0  # for clients to receive the last of the output
REATTACH_SECONDS = 3.0  # for clients to come back after a dump has failed
POLL_SECONDS = 0.05


class Event(Enum):
    BASH_EXITED = auto()
    STOP_SIGNAL = auto()
    PARK_SIGNAL = auto()
    SAVED_TO_PARK = auto()
    CANNOT_PARK = auto()


class ShellServer:
    def __init__(self, settings: ShellSettings) -> None:
        self._settings = settings
        self._client = ShellClient.for_job(settings.job)
        live = settings.parked
        self._screen = Screen(live.terminal, live.offset) if live else Screen()
        self._clients = AttachedClients(settings.run, settings.tag, self._screen)
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._stopped = live.stopped if live else None  # when the stop signal came
        if self._stopped:
            self._events.put(Event.STOP_SIGNAL)

    def run(self) -> int:
        signal.signal(signal.SIGTERM, self._note_stop_signal)
        signal.signal(PARK_SIGNAL, lambda *_: self._events.put(Event.PARK_SIGNAL))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})  # Parking blocks it.
        try:
            shell = self._restore()
        except SAVE_ERRORS as error:
            name = self._settings.name
            self._screen.say(f"The shell cannot start on {self._settings.host}: {error}")
            self._screen.say(f"Its save is unchanged. `tenure shell --forget {name}` deletes it.")
            code = 1
        else:
            self._clients.workspace.set_result(shell.folder.workspace)
            code = self._serve(shell)
        self._screen.close(code)
        _wait_while(lambda: self._clients, time.monotonic() + DETACH_SECONDS)
        return code

    def _note_stop_signal(self, *_: object) -> None:
        self._stopped = self._stopped or time.monotonic()
        self._events.put(Event.STOP_SIGNAL)

    def _restore(self) -> RestorableShell:
        store = ShellStore(self._client, self._settings.job)
        try:
            saved = store.fetch_state()
            if live := self._settings.parked:
                self._screen.go_on_from(Path(live.folder, parked.SCROLLBACK).read_bytes())
            elif saved:
                self._screen.restore(saved.scrollback)
        finally:
            _start_thread(self._clients.accept)  # A waiting client must also see a failure.
        return RestorableShell(self._settings, self._screen, store, saved)

    def _serve(self, shell: RestorableShell) -> int:
        if not self._settings.parked:
            os.close(self._screen.shell_end)
        recording = _start_thread(self._screen.record)
        _start_thread(lambda: self._await_exit(shell))
        _start_thread(lambda: self._save_periodically(shell))
        if not self._stopped:
            _start_thread(self._warn_when_unprotected)
        was_stopped = self._await_ending(shell) is not Event.BASH_EXITED
        if was_stopped:
            self._close(shell, self._stopped or time.monotonic())
        recording.join(4 * POLL_SECONDS)  # A background process may keep the terminal open.
        saving = _start_thread(lambda: shell.save(last=True))
        saving.join(SLOW_SAVE_SECONDS)
        if saving.is_alive():
            self._screen.say("Saving the workspace. This goes on if you detach.")
        saving.join()
        code = shell_exit_code(shell.bash.wait())
        return 0 if was_stopped else code

    def _await_ending(self, shell: RestorableShell) -> Event:
        """If the shell is parked meanwhile, this never returns."""
        if (event := self._events.get()) is not Event.PARK_SIGNAL:
            return event
        _start_thread(lambda: self._save_to_park(shell))
        while (event := self._events.get()) is Event.PARK_SIGNAL:
            pass  # The supervisor repeats it.
        if event is not Event.SAVED_TO_PARK:
            return event
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        try:
            if not self._stopped:
                suspension.park(self._settings, shell, self._screen, bool(self._clients))
        except OSError as error:
            self._screen.say(f"This shell cannot be suspended: {error}")
        return Event.CANNOT_PARK

    def _save_to_park(self, shell: RestorableShell) -> None:
        reason = _reason_of(self._stopping_job())
        self._screen.say(f"This shell is being suspended, with its programs: {reason}.")
        shown_by = time.monotonic() + DETACH_SECONDS
        is_saved = shell.save()
        _wait_while(lambda: self._clients, shown_by)
        self._events.put(Event.SAVED_TO_PARK if is_saved else Event.CANNOT_PARK)

    def _await_exit(self, shell: RestorableShell) -> None:
        shell.bash.reap()
        self._events.put(Event.BASH_EXITED)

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
        grace, bash = self._settings.grace_seconds, shell.bash
        _start_thread(shell.save)
        job = self._stopping_job()
        reason, live = _reason_of(job), self._settings.parked
        until = stopped + USER_UNTIL * grace
        if live and live.stopped and live.had_clients:
            _wait_while(lambda: not self._clients, min(until, time.monotonic() + REATTACH_SECONDS))
        if self._clients and not (job and job.cancelled_by):
            left = _duration(until - time.monotonic())
            self._screen.say(f"This shell closes in {left}, or when you exit or detach: {reason}.")
            _wait_while(lambda: self._clients and not bash.has_exited, until)
        else:
            self._screen.say(f"This shell closes: {reason}.")
        programs = process_tree.children_of(bash.pid)
        signalled = next(process_tree.send_stop_signal(programs, signal.SIGTERM))
        _wait_while(lambda: any(p.exists() for p in signalled), stopped + PROGRAMS_UNTIL * grace)
        bash.hang_up()

    def _stopping_job(self) -> JobView | None:
        with suppress(TenureError):
            job = self._client.job(self._settings.job)
            if job.runs[-1].notice is not None:
                return job
        return None


def _reason_of(job: JobView | None) -> str:
    return job.reason.rstrip(".") if job else "it was told to stop"


def _start_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _wait_while(condition: Callable[[], object], until: float) -> None:
    while condition() and time.monotonic() < until:
        time.sleep(POLL_SECONDS)


def _duration(seconds: float) -> str:
    return format_duration(max(1, round(seconds)) * SECOND)
