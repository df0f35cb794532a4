"""The provider that runs the site's `grow` and `shrink` commands.

A host's token is stored before its `grow` starts. A later leader that finds the token knows that
the command has been run, and does not run it again. The command outlives a leader that dies. If it
then fails, the host never joins, and is given back at its `join_timeout`.
"""

import logging
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import IO

from tenure.schemas.config.pools import TierHost
from tenure.schemas.errors import TenureError
from tenure.schemas.http.credentials import without_credentials
from tenure.schemas.units import seconds
from tenure.services.agent.blocking_call import until
from tenure.services.agent.supervisor import scripts
from tenure.services.provider.joining import ApiAddress, HostTokens

MIN_SHRINK_TIMEOUT_SECONDS = 60.0

logger = logging.getLogger(__name__)


class CommandProvider:
    def __init__(self, tokens: HostTokens, api: Callable[[], ApiAddress]) -> None:
        self._tokens = tokens
        self._api = api

    async def grow(self, host: TierHost, limit: float) -> None:
        command, api = _command("grow", host.tier.grow), self._api()
        if (token := await self._tokens.issue_first(host.name)) is None:
            logger.info("%s was asked for by an earlier leader, and may yet join", host.name)
            return
        joining = {"TENURE_URL": api.url, "TENURE_CA_FILE": api.ca_file, "TENURE_TOKEN": token}
        if fault := await _run(command, _environment(host) | joining, limit):
            raise TenureError(f"`grow` {fault}")

    async def shrink(self, host: TierHost) -> None:
        limit = max(MIN_SHRINK_TIMEOUT_SECONDS, seconds(host.tier.join_timeout))
        if fault := await _run(_command("shrink", host.tier.shrink), _environment(host), limit):
            raise TenureError(f"`shrink` {fault}")


def _command(key: str, command: str) -> str:
    if not command.strip() or "\0" in command:
        raise TenureError(f"its `{key}` is empty or holds a NUL. Mend it in cluster.toml")
    return command


def _environment(host: TierHost) -> dict[str, str]:
    named = {"TENURE_HOST": host.name, "TENURE_POOL": host.pool, "TENURE_TIER": host.tier.name}
    return without_credentials(os.environ) | named


async def _run(command: str, environment: dict[str, str], limit: float) -> str:
    """Why the command failed, or "" if it did not.

    It runs under `timeout` and writes to a file, so it keeps its time limit if this process dies.
    """
    deadline = time.monotonic() + limit
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(
            ["timeout", "-s", "KILL", f"{limit + 0.001:.3f}", "/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
        )
        await until(lambda: child.poll() is not None)
        if child.returncode == -signal.SIGKILL and time.monotonic() >= deadline:
            return f"did not end within {limit:.0f} s"
        if child.returncode == 0:
            return ""
        line = _last_line(output, environment.get("TENURE_TOKEN"))
        return scripts.describe_exit(child.returncode) + (line and f": {line}")


def _last_line(output: IO[bytes], token: str | None) -> str:
    """Everyone can read this in the journal, so hide the token, which `set -x` would print."""
    size = os.fstat(output.fileno()).st_size
    tail = os.pread(output.fileno(), scripts.TAIL_BYTES, max(0, size - scripts.TAIL_BYTES))
    return scripts.last_line(tail.replace(token.encode(), b"[token]") if token else tail)
