"""`python -m tenure.services.slurm sbatch ...`, which is what the installed commands run."""

import sys

from tenure.services.slurm.main import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
