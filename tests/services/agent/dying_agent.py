"""An agent that kills itself with -9 just before or just after one call.

Arguments: URL TOKEN FOLDER, then `before` or `after`, then the full name of a function.
"""

import asyncio
import inspect
import os
import pkgutil
import signal
import sys
from pathlib import Path

from tenure.schemas.hosts import HostSpec
from tenure.services.agent.agent import run_agents


def die_if(condition):
    if condition:
        os.kill(os.getpid(), signal.SIGKILL)


def arm(when, target):
    owner_name, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    real = getattr(owner, name)

    def call(*arguments, **options):
        die_if(when == "before")
        real(*arguments, **options)
        die_if(when == "after")

    async def call_and_wait(*arguments):
        die_if(when == "before")
        await real(*arguments)
        die_if(when == "after")

    setattr(owner, name, call_and_wait if inspect.iscoroutinefunction(real) else call)


if __name__ == "__main__":
    url, token, folder, when, target = sys.argv[1:]
    arm(when, target)
    asyncio.run(run_agents([HostSpec("h-1", 8, 4)], url=url, token=token, folder=Path(folder)))
