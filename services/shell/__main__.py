"""An agent runs `python -m tenure.services.shell NAME WORKSPACE_MB FOLDER PROGRAM...`."""

import os
import sys

from tenure.services.shell.server import ShellServer
from tenure.services.shell.settings import ShellSettings

if __name__ == "__main__":
    sys.exit(ShellServer(ShellSettings.of(sys.argv[1:], os.environ)).run())
