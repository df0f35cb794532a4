"""Turns a schedule into the figures of summary.json. Start at `summarize` in `summary.py`."""
