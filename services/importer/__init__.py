"""Turns a lab's own history into a cluster file and a trace. Start reading at `importing.py`."""
