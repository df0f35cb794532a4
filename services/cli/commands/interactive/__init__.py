"""What `exec`, `shell` and `forward` share: the local terminal, and local ports."""
