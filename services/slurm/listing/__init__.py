"""Jobs and hosts in Slurm's words and columns.

`jobs` and `nodes` translate them. `tables` prints them for `squeue`, `sinfo` and `sacct`, and
`descriptions` for `scontrol show`.
"""
