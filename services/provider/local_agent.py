"""The process of one local agent: `python -m tenure.services.provider.local_agent FOLDER`.

It outlives the service that started it, but not for ever. As with any agent, its jobs go on
without it, and the next leader on its home starts it again.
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

LOOK_SECONDS = 0.25
KNOCK_SECONDS = 5.0
DESERTED_SECONDS = 600.0


async def serve(folder: LocalAgentFolder) -> None:
    """Ends only by a `TenureError`, which says why."""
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
            tasks.create_task(_end_when_dismissed(folder, posting))
            tasks.create_task(_end_when_deserted(api.url))


async def _end_when_dismissed(folder: LocalAgentFolder, posting: Posting) -> None:
    while folder.posting() == posting:
        await asyncio.sleep(LOOK_SECONDS)
    raise TenureError(f"{folder.posting_file} has changed or is gone, so this agent ends.")


async def _end_when_deserted(url: str) -> None:
    address, heard = urlsplit(url), time.monotonic()
    port = address.port or (443 if address.scheme == "https" else 80)
    while time.monotonic() - heard < DESERTED_SECONDS:
        await asyncio.sleep(KNOCK_SECONDS)
        with suppress(OSError):  # A timeout is one too.
            async with asyncio.timeout(KNOCK_SECONDS):
                _, connection = await asyncio.open_connection(address.hostname, port)
            connection.close()
            heard = time.monotonic()
    raise TenureError(f"nothing has listened at {url} for long, so this agent ends.")


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    try:
        asyncio.run(serve(LocalAgentFolder(Path(sys.argv[1]))))
    except TenureError as reason:
        sys.exit(str(reason))
