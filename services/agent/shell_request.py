"""A job that is a shell runs under a keeper, which holds its terminal and saves its state."""

import sys

from tenure.schemas.api import Launch
from tenure.services.agent.supervision.run_folder import Request

# The job's PYTHON variables and its folder are for the shell, and must not affect the keeper.
KEEPER = (sys.executable, "-E", "-P", "-m", "tenure.services.keeper")


def under_keeper(request: Request, launch: Launch) -> Request:
    """It starts in /, since the shell must come back on a host that lacks its folder too."""
    if launch.command.shell is None:
        return request
    settings = launch.command.shell, str(launch.site.max_workspace_mib), request.folder
    return request._replace(argv=[*KEEPER, *settings, *request.argv], folder="/")
