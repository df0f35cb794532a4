"""`python -m tenure.services.slurm sbatch ...`

The scripts that `tenure slurm install` has ever written name this module, so it must not move.
"""

import sys

from tenure.services.slurm.main import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
