"""A restorable shell: brought back from its last save, and saved again."""

import os
import shutil
import tarfile
import threading
import zlib
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.errors import TenureError
from tenure.schemas.units import MIB, plural
from tenure.services.keeper import archive
from tenure.services.keeper.bash import Bash
from tenure.services.keeper.den import find_den
from tenure.services.keeper.screen import Screen
from tenure.services.keeper.session import Session
from tenure.services.keeper.terms import Terms
from tenure.services.keeper.vault import Vault

FAULTS = (TenureError, OSError, EOFError, ValueError, tarfile.TarError, zlib.error)


class Shell:
    """Making one raises any of `FAULTS`, and then the last save stays as it is."""

    def __init__(self, terms: Terms, screen: Screen, vault: Vault, saved: Session | None) -> None:
        self._terms = terms
        self._screen = screen
        self._vault = vault
        self._saving = threading.Lock()
        self._is_over = False
        self._left_out = self._fault = ""
        session = saved or Session(folder=os.fsencode(terms.folder))
        self._den = find_den(terms.name, session)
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

    def _greet(self, saved: Session | None) -> None:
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

    def _in_a_folder(self, session: Session) -> Session:
        if os.access(session.folder + b"/.", os.X_OK):
            return session
        missing = os.fsdecode(session.folder)
        self._screen.say(f"This host has no folder {missing}, so it starts in its workspace.")
        return replace(session, folder=bytes(self._den.workspace))

    def _save(self) -> None:
        terms, bash, den = self._terms, self.bash, self._den
        kept, left_out = archive.choose(den.workspace, terms.max_workspace_mib * MIB)
        self._note(left_out)
        session = Session(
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

    def _note(self, left_out: list[archive.Entry]) -> None:
        was_whole, self._left_out = not self._left_out, _described(left_out) if left_out else ""
        if was_whole and left_out:
            self._screen.say(
                f"A workspace keeps {self._terms.max_workspace_mib} MB of readable files, smallest "
                f"first. Not saved: {self._left_out}. Put such files on a shared disk."
            )
        elif not (was_whole or left_out):
            self._screen.say("All of the workspace is saved again.")


def _described(entries: list[archive.Entry]) -> str:
    name, size = max(entries, key=lambda each: each.size).name, sum(e.size for e in entries) / MIB
    others = f" and {plural(len(entries) - 1, 'other file')}" if entries[1:] else ""
    return f"{name!r}{others} ({size:,.1f} MB)"
