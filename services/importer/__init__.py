"""Turns a lab's own history into a cluster file and a trace. Start reading at `importing.py`.

    sacct.py, swf.py or journal.py -> history.py -> proposal.py -> importing.py
    read one source                   the runs      the cluster    writes the files

`sacct_text.py`, `sacct_rows.py` and `dates.py` parse a Slurm dump, and `sacct_names.py` says what
is doubtful about its users and accounts. `usage_file.py` is the format of usage.csv.
"""
