"""Scores a schedule. Start reading at `summarizing.py`."""
