"""Plumbing for the operating system and for files, which several programs need.

text_files    reads text as editors save it
toml_files    reads TOML on top of that
table_rows    finds a delimited table's header, and splits its rows
table_files   reads the cells of those rows, with the notations in `table_numbers`
column_names  what `--columns` says of a table's header
disk          writes a file atomically, and checks for free space
accounts      names Unix accounts, and checks that a socket's peer is our own
loopback      tells whether an address is loopback, and whose socket is at the other end
timer_mark    shows a run's supervisor that its program uses a `CheckpointTimer`
retry         retries with exponential backoff
"""
