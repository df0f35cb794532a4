"""Slurm's commands, as translations onto the client. Start reading at `main.py`."""
