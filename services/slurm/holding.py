"""Ties a job's life to the `salloc` that submitted it, so that a dead `salloc` holds no GPUs.

The job's script runs `wait`. `salloc` runs `hold` beside it, as `tenure exec` would, and so that
process ends if `salloc` does. `wait` then ends too, with the exit code that `hold` passed on.
"""

import socket
import sys
import time

from tenure.schemas.system.accounts import is_own_account
from tenure.schemas.system.retry import backoff

MEETING_SECONDS = 120
RETRY_SECONDS = 0.05


def wait(address: str) -> int:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        listener.settimeout(MEETING_SECONDS)
        try:
            while not is_own_account(connection := listener.accept()[0]):
                connection.close()
        except TimeoutError:
            return 1
    return int(connection.makefile().readline() or 1)


def hold(address: str) -> int:
    for pause in backoff(RETRY_SECONDS, RETRY_SECONDS, timeout=MEETING_SECONDS):
        with socket.socket(socket.AF_UNIX) as connection:
            if connection.connect_ex(address) == 0:
                connection.sendall(sys.stdin.buffer.readline())
                return 0
        time.sleep(pause)
    return 1


if __name__ == "__main__":
    sys.exit({"wait": wait, "hold": hold}[sys.argv[1]](f"\0tenure-salloc-{sys.argv[2]}"))
