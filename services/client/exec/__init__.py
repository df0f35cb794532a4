"""The client's side of `tenure exec`, `shell` and `forward`. Start reading at `client.py`."""
