"""`python -m tenure.services.cli` runs the `tenure` command, even if that is not on the PATH."""

from tenure.services.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
