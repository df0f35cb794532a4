"""A shell's run from start to end: restore, save as it goes, warn, and close within the grace."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from tenure.schemas.errors import TenureError
from tenure.schemas.units import SECOND, format_duration
from tenure.services.agent.supervision import process_tree, stop_signal
from tenure.services.client.shells import ShellClient
from tenure.services.keeper.audience import Audience
from tenure.services.keeper.screen import Screen
from tenure.services.keeper.shell import FAULTS, Shell
from tenure.services.keeper.terms import Terms
from tenure.services.keeper.vault import Vault

WARNING_SECONDS = 300  # before protection ends
# Parts of the grace: first for whoever is attached, then for the shell's programs, then to save.
PERSON_UNTIL, PROGRAMS_UNTIL = 0.5, 0.75
REST_PER_SAVE = 10  # Saving takes at most about a tenth of the time.
QUIET_SECONDS = 2.0
LAST_WORDS_SECONDS = 1.0
LOOK_SECONDS = 0.05


class Keeper:
    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._client = ShellClient.for_job(terms.job)
        self._screen = Screen()
        self._audience = Audience(terms, self._screen)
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

    def _restore(self) -> Shell:
        vault = Vault(self._client, self._terms.job)
        try:
            if saved := vault.session():
                self._screen.carry_on_from(saved.scrollback)
        finally:
            _start(self._audience.admit)  # Whoever waits must also hear why it cannot start.
        return Shell(self._terms, self._screen, vault, saved)

    def _keep(self, shell: Shell) -> int:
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

    def _await_exit(self, shell: Shell) -> None:
        shell.bash.process.wait()
        self._endings.put(None)

    def _save_now_and_then(self, shell: Shell) -> None:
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

    def _close(self, shell: Shell, stopped: float) -> None:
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
        told = next(stop_signal.stop(programs, signal.SIGTERM, shells_last=False))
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
