"""The flags of `sbatch` and `srun`, from the command line, variables and `#SBATCH` lines."""

import re
import shlex
import sys
from contextlib import nullcontext
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.system.text_files import BYTE_ORDER_MARK, MAX_FILE_LENGTH
from tenure.services.slurm.messages import warn
from tenure.services.slurm.options import FlagParser, Flags
from tenure.services.slurm.submitting.flag_table import SYNONYMS, flags_of

SBATCH = FlagParser("sbatch [FLAGS] [SCRIPT [ARGUMENT...]]", flags_of("sbatch"), same=SYNONYMS)
SRUN = FlagParser("srun [FLAGS] COMMAND [ARGUMENT...]", flags_of("srun"), same=SYNONYMS)
SALLOC = FlagParser("salloc [FLAGS] [COMMAND [ARGUMENT...]]", flags_of("salloc"), same=SYNONYMS)

# The flags that SLURM_ and SBATCH_ variables may give, as `env_flags` reads them.
SRUN_VARIABLES = "account partition qos TIMELIMIT=time"
SBATCH_VARIABLES = (
    "account partition qos job-name constraint export exclusive signal wckey open-mode gres gpus "
    "gpus-per-node gpus-per-task cpus-per-gpu mem-per-cpu mem-per-gpu reservation clusters "
    "TIMELIMIT=time MEM_PER_NODE=mem ARRAY_INX=array requeue no-requeue wait input output error"
)
# In each of these sets, the flag that is given last replaces the others.
_EXCLUSIVE = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"})

DIRECTIVE = "#SBATCH"
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def open_mode(given: Flags) -> str:
    if (mode := given.get("open-mode", "")) not in ("", "append", "truncate"):
        raise BadInput(f"--open-mode is {mode!r}. Use append or truncate.")
    return mode


def merged(*layers: Flags) -> Flags:
    """Each layer overrules those before it."""
    result: Flags = {}
    for name, value in (pair for layer in layers for pair in layer.items()):
        for other in next((group for group in _EXCLUSIVE if name in group), ()):
            result.pop(other, None)
        result[name] = value
    return result


def read_script(path: str | None) -> bytes:
    """With no path, it reads standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if path is None else Path(path).open("rb") as file:
            script = file.read(MAX_FILE_LENGTH + 1)
    except OSError as error:
        raise BadInput(f"Unable to open file {path}: {error.strerror}.") from error
    if len(script) > MAX_FILE_LENGTH:
        raise BadInput(
            f"the script is over the limit of {MAX_FILE_LENGTH:,} bytes. Move its data to a file."
        )
    if not script.strip():
        raise BadInput("Batch script is empty! Give a file, or use --wrap='COMMAND'.")
    if not script.startswith(b"#!") or not script[2:].partition(b"\n")[0].strip():
        raise BadInput(
            "This does not look like a batch script. Start it with #!/bin/bash, "
            "and save it as UTF-8 with no byte order mark."
        )
    if b"\r" in script.partition(b"\n")[0] or b"\r\n" in script or b"\r#SBATCH" in script:
        raise BadInput("Batch script contains DOS line breaks (\\r\\n). Run dos2unix on it.")
    if b"\0" in script:
        raise BadInput("the script holds a NUL character. Move its data to a file.")
    return script


def script_flags(script: bytes) -> Flags:
    """The flags in the lines before the first command. Slurm ignores the rest silently."""
    given: Flags = {}
    after_command = False
    for number, line in enumerate(script.decode(errors="surrogateescape").split("\n"), 1):
        text = line.removeprefix(BYTE_ORDER_MARK).strip()
        after_command = after_command or text[:1] not in ("", "#")
        if line.startswith(DIRECTIVE) and not after_command:
            given = merged(given, _flags_in(line.removeprefix(DIRECTIVE), number))
        elif text.startswith(DIRECTIVE):
            problem = "comes after a command" if after_command else "is indented"
            warn(f"the {DIRECTIVE} on line {number} {problem}, so it is ignored.")
            if after_command:
                break
        elif re.match(rf"{DIRECTIVE}\s+-", text, re.IGNORECASE) and not after_command:
            warn(f"the {DIRECTIVE} on line {number} is not in capitals, so it is ignored.")
    return given


def _flags_in(text: str, line: int) -> Flags:
    try:
        given, others = SBATCH.parse(_words(text))
    except BadInput as error:
        raise BadInput(f"on line {line}, {error}") from error
    except ValueError as error:
        raise BadInput(f"on line {line}, a quote or \\ is left open. Close it.") from error
    if others[:1] in (["hetjob"], ["packjob"]):
        raise BadInput(f"on line {line}, {others[0]} is not supported. Submit a job for each part.")
    if others:
        raise BadInput(
            f"on line {line}, {others[0]!r} is not a flag. Quote a value that has spaces."
        )
    return given


def _words(text: str) -> list[str]:
    """Only the words are checked, since a comment after them may hold anything."""
    words = shlex.split(text, comments=True)
    if any(map(_NOT_UTF8.search, words)):
        raise BadInput("the text is not UTF-8. Save the script as plain UTF-8.")
    if any("\N{NO-BREAK SPACE}-" in word for word in words):
        raise BadInput("a no-break space stands before a flag. Type a plain space there.")
    return words
