"""The connection and terminal of `tenure exec`, `shell` and `forward`. See `../entering.py`."""
