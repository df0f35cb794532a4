"""The client's side of `tenure exec`, `shell` and `forward`. Start at `../entering.py`."""
