"""Where `tenure agent` keeps its state, unless it is told."""

import os
from pathlib import Path

from tenure.services.client.home import Home

ROOT_STATE_FOLDER = Path("/var/lib/tenure-agent")


def default_folder(host: str) -> Path:
    if os.geteuid() == 0 and not os.environ.get("TENURE_HOME"):
        return ROOT_STATE_FOLDER
    return Home.find().path / "agents" / host  # Hosts often share their users' home folders.
