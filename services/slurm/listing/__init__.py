"""Jobs, steps, hosts and budgets in Slurm's words and columns.

`jobs`, `steps`, `nodes` and `budgets` translate them. `tables` prints them for `squeue`, `sinfo`
and `sacct`, whose fields are in `accounting`. `descriptions` is for `scontrol show`,
and `as_json` for --json.
"""
