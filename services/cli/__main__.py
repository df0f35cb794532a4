"""`python -m tenure.services.cli` is the `tenure` command, wherever its script was installed."""

from tenure.services.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
