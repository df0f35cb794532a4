"""How this package's programs are started, here and on a job's hosts."""

import sys


def program(module: str = "") -> list[str]:
    """This very Python, which neither the user's PYTHONPATH nor their folder may reach into."""
    return [sys.executable, "-E", "-P", "-m", f"tenure.services.slurm.{module}".rstrip(".")]
