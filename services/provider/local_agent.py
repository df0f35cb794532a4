"""The process of one local agent: `python -m tenure.services.provider.local_agent FOLDER`.

It outlives the service that started it, but exits once the API has been gone for ten minutes. Its
jobs go on without it, and the home's next leader starts it again.
"""

import asyncio
import logging
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from tenure.schemas.errors import TenureError
from tenure.services.agent.agent import run_agents
from tenure.services.agent.links.link import unwrap_task_error
from tenure.services.provider.local import LocalAgentFolder, Posting

POLL_SECONDS = 0.25
PROBE_SECONDS = 5.0
MAX_OUTAGE_SECONDS = 600.0


async def serve(folder: LocalAgentFolder) -> None:
    """Runs until it raises a `TenureError` that says why it exits."""
    if (posting := folder.posting()) is None:
        raise TenureError(f"{folder.posting_file} is gone or damaged, so this agent ends.")
    api = posting.api
    ca_file = Path(api.ca_file) if api.ca_file else None
    agent = run_agents(
        [posting.host],
        url=api.url,
        token=posting.token,
        folder=folder.state,
        ca_file=ca_file,
        accounts=posting.accounts,
    )
    with unwrap_task_error():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(agent)
            tasks.create_task(_exit_when_posting_changes(folder, posting))
            tasks.create_task(_exit_when_api_is_gone(api.url))


async def _exit_when_posting_changes(folder: LocalAgentFolder, posting: Posting) -> None:
    while folder.posting() == posting:
        await asyncio.sleep(POLL_SECONDS)
    raise TenureError(f"{folder.posting_file} has changed or is gone, so this agent ends.")


async def _exit_when_api_is_gone(url: str) -> None:
    address, last_reached = urlsplit(url), time.monotonic()
    port = address.port or (443 if address.scheme == "https" else 80)
    while time.monotonic() - last_reached < MAX_OUTAGE_SECONDS:
        await asyncio.sleep(PROBE_SECONDS)
        with suppress(OSError):  # This covers a timeout too.
            async with asyncio.timeout(PROBE_SECONDS):
                _, connection = await asyncio.open_connection(address.hostname, port)
            connection.close()
            last_reached = time.monotonic()
    raise TenureError(
        f"nothing has listened at {url} for {MAX_OUTAGE_SECONDS:g} s, so this agent ends."
    )


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    try:
        asyncio.run(serve(LocalAgentFolder(Path(sys.argv[1]))))
    except TenureError as reason:
        sys.exit(str(reason))
