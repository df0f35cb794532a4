"""The lines in a Slurm job's output that record its steps. They are for `sacct`, not for people."""

import re

STEP_LINE = b"Slurm step %b\n"  # The rest is JSON.
STEP_LINES = re.compile(rb"^Slurm step (\{.*\})$\n?", re.MULTILINE)
