"""An agent starts it with: NAME WORKSPACE_MB FOLDER PROGRAM..."""

import os
import sys

from tenure.services.shell.server import ShellServer, ShellSettings

if __name__ == "__main__":
    sys.exit(ShellServer(ShellSettings.of(sys.argv[1:], os.environ)).run())
