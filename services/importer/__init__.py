"""Turns a lab's own history into a cluster file and a trace. Start reading at `importing.py`.

    sacct.py, swf.py or journal.py -> history.py -> proposal.py -> importing.py
    read one source                   the runs      the cluster    writes the files

A Slurm dump is split by `sacct_text.py` and `sacct_rows.py`, and its cells are read by `dates.py`
and `sacct_cells.py`. `sacct_names.py` says what is doubtful about its users and accounts.
`usage_file.py` is the format of usage.csv.
"""
