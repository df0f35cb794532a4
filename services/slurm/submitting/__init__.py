"""From the flags and `#SBATCH` lines of `sbatch` and `srun` to a submission.

`flags` parses them, `layout` decides the nodes and tasks, `environment` makes the job's variables,
and `submission` puts it all together.
"""
