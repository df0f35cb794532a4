"""What the shell's server turns into while its run is dumped. It only holds the terminal open.

The server's exec into this program closes its sockets and ends its threads, none of which could
move to another host. This program in turn execs a new server: that of the next run if it was
restored, or that of the same run if the dump failed and the stop signal has come.

It is run by its path and imports only the standard library. So an image holds none of Tenure's
code, and can be restored after an upgrade.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

PROCESS_NAME = "tenure-parked"  # The supervisor waits for this, its `PARKED_NAME`.
VARIABLE = "TENURE_SHELL_PARKED"  # It has a `ParkedShell` as JSON, for the next server.
# These files are in the shell's folder. The first has the next run's command and environment. The
# others may hold secrets, so they travel in the image and not in the cluster's store.
NEXT_RUN, FIRST_VARIABLES, SCROLLBACK = "next-run", "first-variables", "scrollback"
POLL_SECONDS = 0.05


def main(argv: list[str]) -> NoReturn:
    """`argv` is the server's command. The server has blocked SIGTERM, and an exec keeps that."""
    parked, environment = json.loads(os.environ[VARIABLE]), dict(os.environ)
    folder = Path(parked["folder"])
    files = [folder / FIRST_VARIABLES, folder / SCROLLBACK]
    carried = {file: file.read_bytes() for file in files if file.exists()}
    Path("/proc/self/comm").write_text(PROCESS_NAME)
    while not (folder / NEXT_RUN).exists():
        time.sleep(POLL_SECONDS)
        if signal.SIGTERM in signal.sigpending():
            signal.sigwait({signal.SIGTERM})
            parked["stopped"] = time.monotonic()
            break
    else:
        argv, environment = json.loads((folder / NEXT_RUN).read_bytes())
        for file, data in carried.items():
            file.write_bytes(data)
    os.execve(argv[0], argv, environment | {VARIABLE: json.dumps(parked)})


if __name__ == "__main__":
    main(sys.argv[1:])
