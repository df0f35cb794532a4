"""`python -m tenure` is the `tenure` command."""

import sys

from tenure.services.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
