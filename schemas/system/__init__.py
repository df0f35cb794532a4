"""Plumbing for the operating system and for files, which several programs need.

text_files    reads text as editors save it
toml_files    reads TOML on top of that
table_files   reads CSV and other delimited tables on top of that
disk          writes a file atomically, and checks for free space
accounts      names Unix accounts, and checks that a socket's peer is our own
loopback      tells whether an address is loopback, and whose socket is at the other end
timer_mark    shows a run's supervisor that its program uses a `CheckpointTimer`
retry         retries with exponential backoff
"""
