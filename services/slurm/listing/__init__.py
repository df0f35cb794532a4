"""Jobs and hosts in Slurm's words and columns."""
