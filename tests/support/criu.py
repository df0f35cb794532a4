"""Puts a real CRIU on the PATH of an agent. Only root can use it."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

FETCH = Path(__file__).parents[2] / "deploy/local/criu"


@cache
def path_with_criu():
    assert os.geteuid() == 0, "suspending needs root"
    criu = subprocess.run([FETCH], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    return f"{Path(criu).parent}:{os.environ['PATH']}"


def slow_criu(folder, path):
    """A PATH whose CRIU lists its calls in `calls`. While `hold` exists it waits, with the run
    frozen and dumped, and shows that by making `held`.
    """
    (programs := folder / "programs").mkdir()
    (programs / "hook").write_text(f"""#!/bin/sh
while [ "$CRTOOLS_SCRIPT_ACTION" = post-dump ] && [ -e {folder}/hold ]; do
    touch {folder}/held; sleep 0.02
done
""")
    (programs / "criu").write_text(f"""#!/bin/sh
(echo "$1" >> {folder}/calls) 2> /dev/null
exec {shutil.which("criu", path=path)} "$@" --action-script={programs}/hook
""")
    for program in programs.iterdir():
        program.chmod(0o755)
    return f"{programs}:{path}"
