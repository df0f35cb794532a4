"""An agent starts it with: NAME WORKSPACE_MB FOLDER PROGRAM..."""

import os
import sys

from tenure.services.keeper.keeper import Keeper
from tenure.services.keeper.terms import Terms

if __name__ == "__main__":
    sys.exit(Keeper(Terms.of(sys.argv[1:], os.environ)).run())
