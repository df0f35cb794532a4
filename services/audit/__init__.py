"""Checks the journal, looks back through it, and copies it out and in.

All of it starts from `chain.py`, which reads the steps in order and checks their hashes.

    verify.py, invariants.py   decide each step again, and hold it to independent rules
    past.py, job_history.py    the cluster at a past moment, and all that happened to one job
    archive.py, restore.py     write the journal to a backup, and bring one back
"""
