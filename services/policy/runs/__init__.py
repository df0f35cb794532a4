"""What happens to a run after its start, and to its job once the run has ended.

Start reading at `run_exit.py`.
"""
