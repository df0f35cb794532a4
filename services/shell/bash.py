"""Starts bash in a saved state, and reads its folder, variables and history for the next save.

Before each prompt, bash writes its variables and history to files in the shell's folder.
"""

import os
import re
import shlex
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tenure.services.agent.exec.terminals import take_terminal
from tenure.services.agent.supervisor import process_tree
from tenure.services.shell.parked import FIRST_VARIABLES
from tenure.services.shell.saved_state import Changes, ShellState

HANG_UP_SECONDS = 2.0
HISTORY_BYTES = 1024 * 1024

# These variables describe one run, host or process, and would be wrong in the next.
_STALE = re.compile(
    rb"(TENURE|SLURM|PET|TORCHELASTIC|MASTER|SSH|TMUX)_.*|\w+_VISIBLE_DEVICES|(NODE_|LOCAL_)?RANK"
    rb"|WORLD_SIZE|JAX_COORDINATOR_ADDRESS|HOSTNAME|DISPLAY|(OLD)?PWD|SHLVL|LINES|COLUMNS|_"
)
# A bash that was suspended gets these again, from the run that restores it.
_OF_RUN = re.compile(rb"TENURE_(?!SHELL_)\w+|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
_NAME = re.compile(rb"[A-Za-z_]\w*")
_WHOLE = b"whole"  # This ends a list of variables, since we may read one that is half written.

_BASHRC = """\
[ -r ~/.bashrc ] && . ~/.bashrc
__tenure_list() {{ command -p env -0 && builtin printf whole; }}
__tenure_note() {{
    local status=$?
    builtin history -a
    {{ __tenure_list >| {folder}/variables; }} 2> /dev/null
    return $status
}}
HISTFILE={folder}/history HISTSIZE=10000 HISTFILESIZE=10000
PROMPT_COMMAND="__tenure_note
$PROMPT_COMMAND"
export -n HISTFILE PROMPT_COMMAND
shopt -s histappend
trap __tenure_note EXIT
__tenure_renew() {{ . {folder}/run-variables; }} 2> /dev/null
trap __tenure_renew URG
__tenure_list >| {folder}/first-variables
{changes}
"""


def start_bash(
    program: Sequence[str], shell_folder: Path, state: ShellState, terminal: int
) -> "Bash":
    (shell_folder / "variables").unlink(missing_ok=True)
    (shell_folder / "history").write_bytes(state.history)
    (shell_folder / "bashrc").write_bytes(_bashrc(shell_folder, state.variables))
    own = {"TENURE_WORKSPACE": str(shell_folder / "workspace"), "PWD": os.fsdecode(state.folder)}
    process = subprocess.Popen(
        [*program, "--rcfile", shell_folder / "bashrc", "-i"],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        cwd=state.folder,
        env={"TERM": "xterm-256color"} | dict(os.environ) | own,
        start_new_session=True,
        preexec_fn=take_terminal,
    )
    process.returncode = 0  # `Bash` reaps it, so `subprocess` must not.
    return Bash(process.pid, shell_folder, state)


class Bash:
    """A child of this process, which may have been started before the server was parked.

    Only the variables that the user changed are saved. The rest come fresh from each run.
    """

    def __init__(self, pid: int, shell_folder: Path, state: ShellState) -> None:
        self.pid = pid
        self._shell_folder = shell_folder
        self._folder, self._changes = state.folder, state.variables
        self._exited = threading.Event()
        self._exit_code = 0

    @property
    def has_exited(self) -> bool:
        return self._exited.is_set()

    def reap(self) -> None:
        """Block until bash exits. One thread must call this."""
        with suppress(ChildProcessError):  # It was reaped just before the server was parked.
            self._exit_code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self._exited.set()

    def wait(self) -> int:
        self._exited.wait()
        return self._exit_code

    def renew_run_variables(self) -> None:
        """Tell bash of this run. It takes that in at its prompt, or once its command has ended."""
        own = {name: value for name, value in os.environb.items() if _OF_RUN.fullmatch(name)}
        (self._shell_folder / "run-variables").write_bytes(os.fsencode(_assignments(own)))
        self._signal(signal.SIGURG)  # Any program that has replaced bash ignores this one.

    def folder(self) -> bytes:
        """The working directory. $PWD keeps symbolic links, but may be out of date."""
        at_prompt = self._read_variables("variables").get(b"PWD")
        try:
            actual = os.readlink(b"/proc/%d/cwd" % self.pid)  # noqa: PTH115
        except OSError:
            return at_prompt or self._folder
        return at_prompt if at_prompt and os.path.realpath(at_prompt) == actual else actual

    def changes(self) -> Changes:
        first, now = self._read_variables(FIRST_VARIABLES), self._read_variables("variables")
        if first and now:
            names = (name for name in first | now if _NAME.fullmatch(name))
            changed = (name for name in names if first.get(name) != now.get(name))
            self._changes = {name: now.get(name) for name in changed if not _STALE.fullmatch(name)}
        return self._changes

    def history(self) -> bytes:
        return self._read("history")[-HISTORY_BYTES:]

    def hang_up(self) -> None:
        self._signal(signal.SIGHUP)
        self._exited.wait(HANG_UP_SECONDS)
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if not self.has_exited:
            process_tree.send_signal([self.pid], number)

    def _read_variables(self, file: str) -> dict[bytes, bytes]:
        *entries, last = self._read(file).split(b"\0")
        pairs = (entry.partition(b"=") for entry in entries if last == _WHOLE)
        return {name: value for name, _, value in pairs}

    def _read(self, file: str) -> bytes:
        try:
            return (self._shell_folder / file).read_bytes()
        except OSError:
            return b""


def _bashrc(shell_folder: Path, changes: Changes) -> bytes:
    folder = shlex.quote(str(shell_folder))
    return os.fsencode(_BASHRC.format(folder=folder, changes=_assignments(changes)))


def _assignments(changes: Mapping[bytes, bytes | None]) -> str:
    return "\n".join(
        f"unset {name.decode()}"
        if value is None
        else f"export {name.decode()}={shlex.quote(os.fsdecode(value))}"
        for name, value in changes.items()
        if _NAME.fullmatch(name)
    )
