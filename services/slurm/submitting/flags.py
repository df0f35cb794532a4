"""The flags of `sbatch` and `srun`, from the command line, variables and `#SBATCH` lines."""

import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.system.text_files import BYTE_ORDER_MARK, MAX_FILE_LENGTH
from tenure.services.slurm.messages import warn
from tenure.services.slurm.options import FlagParser, Flags
from tenure.services.slurm.submitting.flag_table import SYNONYMS, flags_of

_ADDED_UP = "mail-type"  # Any other flag that is given twice has its last value.


def _parser(command: str, usage: str) -> FlagParser:
    return FlagParser(f"{command} {usage}", flags_of(command), lists=_ADDED_UP, same=SYNONYMS)


SBATCH = _parser("sbatch", "[FLAGS] [: FLAGS]... [SCRIPT [ARGUMENT...]]")
SRUN = _parser("srun", "[FLAGS] COMMAND [ARGUMENT...]")
SALLOC = _parser("salloc", "[FLAGS] [: FLAGS]... [COMMAND [ARGUMENT...]]")

# The flags that SLURM_, SALLOC_ and SBATCH_ variables may give, as `env_flags` reads them.
SRUN_VARIABLES = "account partition qos TIMELIMIT=time"
SALLOC_VARIABLES = (
    "account partition qos constraint exclusive overcommit hint signal wckey reservation clusters "
    "gres gpus gpus-per-node gpus-per-socket gpus-per-task gpu-bind tres-per-task cpus-per-gpu "
    "threads-per-core mem-per-cpu mem-per-gpu MEM_PER_NODE=mem TIMELIMIT=time container "
    "BURST_BUFFER=bb"
)
SBATCH_VARIABLES = (
    f"{SALLOC_VARIABLES} job-name export open-mode distribution ARRAY_INX=array requeue "
    "no-requeue wait input output error"
)
# In each of these sets, the flag that is given last replaces the others.
_EXCLUSIVE = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"})

DIRECTIVE = "#SBATCH"
_WORD = re.compile(r"""(?:\\.?|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s#"'\\])+""", re.ASCII)
_QUOTED = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""")
_OTHER_DIRECTIVE = re.compile(r"(#PBS|#BSUB)\s+-")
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
        is_added = name == _ADDED_UP and name in result
        result[name] = f"{result[name]},{value}" if is_added else value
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


def script_flags(script: bytes, ignores_pbs: bool = False) -> list[Flags]:
    """The flags of each component, from the lines before the first command.

    Slurm ignores the other lines silently.
    """
    components: list[Flags] = [{}]
    after_command, foreign = False, ""
    for number, line in enumerate(script.decode(errors="surrogateescape").split("\n"), 1):
        text = line.removeprefix(BYTE_ORDER_MARK).strip()
        after_command = after_command or text[:1] not in ("", "#")
        if line.startswith(DIRECTIVE) and not after_command:
            line, is_next = re.subn(r"(?i)^\s*(het|pack)job(?!\S)", "", line[len(DIRECTIVE) :])
            components += [{}] * is_next
            components[-1] = merged(components[-1], _flags_in(line, number))
        elif text.startswith(DIRECTIVE):
            problem = "comes after a command" if after_command else "is indented"
            warn(f"the {DIRECTIVE} on line {number} {problem}, so it is ignored.")
            if after_command:
                break
        elif re.match(rf"{DIRECTIVE}\s+-", text, re.IGNORECASE) and not after_command:
            warn(f"the {DIRECTIVE} on line {number} is not in capitals, so it is ignored.")
        elif (found := _OTHER_DIRECTIVE.match(line)) and not after_command:
            foreign = found[1]
    if foreign and not (ignores_pbs or "ignore-pbs" in components[0]):
        warn(f"the {foreign} lines are ignored. Write what they ask for as {DIRECTIVE} lines.")
    return components


def _flags_in(text: str, line: int) -> Flags:
    try:
        given, others = SBATCH.parse(list(_words(text, line)))
    except BadInput as error:
        raise BadInput(f"on line {line}, {error}") from error
    if others:
        raise BadInput(
            f"on line {line}, {others[0]!r} is not a flag. Quote a value that has spaces."
        )
    return given


def _words(text: str, line: int) -> Iterator[str]:
    """As in Slurm, a backslash escapes within any quotes, and a # starts a comment even in a word.

    Only the words are checked, since a comment after them may hold anything.
    """
    while (text := text.lstrip(" \t\r\f\v")) and not text.startswith("#"):
        if not (found := _WORD.match(text)):
            raise BadInput("a quote is left open. Close it.")
        word, text = _QUOTED.sub(_unquoted, found[0]), text[found.end() :]
        if _NOT_UTF8.search(word):
            raise BadInput("the text is not UTF-8. Save the script as plain UTF-8.")
        if "\N{NO-BREAK SPACE}-" in word:
            raise BadInput("a no-break space stands before a flag. Type a plain space there.")
        if re.match(r"#[^\s#]", text):
            warn(f"on line {line}, {word} ends at a #, which starts a comment. To keep it: \\#.")
        if text[:1] not in ("'", '"'):
            yield word


def _unquoted(found: re.Match[str]) -> str:
    return found[1] or re.sub(r"\\(.)", r"\1", found[2] or found[3] or "")
