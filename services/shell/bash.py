"""Starts bash where a session left off, and reads its folder, variables and history."""

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tenure.services.agent.exec.terminals import take_terminal
from tenure.services.shell.saved_state import Changes, ShellState

HANG_UP_SECONDS = 2.0
HISTORY_BYTES = 1024 * 1024

# These are of one run, host or process, and would be wrong in the next.
_STALE = re.compile(
    rb"(TENURE|SLURM|PET|TORCHELASTIC|MASTER|SSH|TMUX)_.*|\w+_VISIBLE_DEVICES|(NODE_|LOCAL_)?RANK"
    rb"|WORLD_SIZE|JAX_COORDINATOR_ADDRESS|HOSTNAME|DISPLAY|(OLD)?PWD|SHLVL|LINES|COLUMNS|_"
)
_NAME = re.compile(rb"[A-Za-z_]\w*")
_WHOLE = b"whole"  # ends a list of variables, which may be read while it is being written

_START_UP = """\
[ -r ~/.bashrc ] && . ~/.bashrc
__tenure_list() {{ command -p env -0 && builtin printf whole; }}
__tenure_note() {{
    local status=$?
    builtin history -a
    {{ __tenure_list >| {den}/variables; }} 2> /dev/null
    return $status
}}
HISTFILE={den}/history HISTSIZE=10000 HISTFILESIZE=10000
PROMPT_COMMAND="__tenure_note
$PROMPT_COMMAND"
export -n HISTFILE PROMPT_COMMAND
shopt -s histappend
trap __tenure_note EXIT
__tenure_list >| {den}/first-variables
{changes}
"""


class Bash:
    """Only what its user changed is kept, so that the rest comes fresh from each run."""

    def __init__(
        self, program: Sequence[str], den: Path, session: ShellState, terminal: int
    ) -> None:
        self._den = den
        self._folder, self._changes = session.folder, session.variables
        (den / "variables").unlink(missing_ok=True)
        (den / "history").write_bytes(session.history)
        (den / "bashrc").write_bytes(_start_up(den, session.variables))
        own = {"TENURE_WORKSPACE": str(den / "workspace"), "PWD": os.fsdecode(session.folder)}
        self.process = subprocess.Popen(
            [*program, "--rcfile", den / "bashrc", "-i"],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            cwd=session.folder,
            env={"TERM": "xterm-256color"} | dict(os.environ) | own,
            start_new_session=True,
            preexec_fn=take_terminal,
        )

    def folder(self) -> bytes:
        """By the name that its user knows, unless it has moved on since its last prompt."""
        noted = self._list("variables").get(b"PWD")
        try:
            actual = os.readlink(b"/proc/%d/cwd" % self.process.pid)  # noqa: PTH115
        except OSError:
            return noted or self._folder
        return noted if noted and os.path.realpath(noted) == actual else actual

    def changes(self) -> Changes:
        first, now = self._list("first-variables"), self._list("variables")
        if first and now:
            names = (name for name in first | now if _NAME.fullmatch(name))
            changed = (name for name in names if first.get(name) != now.get(name))
            self._changes = {name: now.get(name) for name in changed if not _STALE.fullmatch(name)}
        return self._changes

    def history(self) -> bytes:
        return self._read("history")[-HISTORY_BYTES:]

    def hang_up(self) -> None:
        self.process.send_signal(signal.SIGHUP)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(HANG_UP_SECONDS)
        self.process.kill()

    def _list(self, file: str) -> dict[bytes, bytes]:
        *entries, last = self._read(file).split(b"\0")
        pairs = (entry.partition(b"=") for entry in entries if last == _WHOLE)
        return {name: value for name, _, value in pairs}

    def _read(self, file: str) -> bytes:
        try:
            return (self._den / file).read_bytes()
        except OSError:
            return b""


def _start_up(den: Path, changes: Changes) -> bytes:
    lines = (
        f"unset {name.decode()}"
        if value is None
        else f"export {name.decode()}={shlex.quote(os.fsdecode(value))}"
        for name, value in changes.items()
        if _NAME.fullmatch(name)
    )
    return os.fsencode(_START_UP.format(den=shlex.quote(str(den)), changes="\n".join(lines)))
