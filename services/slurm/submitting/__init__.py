"""From the flags and `#SBATCH` lines of `sbatch` and `srun` to a submission."""
