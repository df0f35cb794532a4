"""Wires the services together, and runs them in the foreground.

It knows nothing of the command line: `tenure up`, `serve` and `demo` read their flags and call it.
Start reading at `all_in_one`, which starts a whole cluster in this order:

    storage        opens the log and the database
    start_checks   refuses storage that is another cluster's, too new, or too large for memory
    bootstrap      gives a new cluster its administrator's token and first configuration
    processor      keeps the SQL tables, beside the decision service and the API
    local_agent    runs jobs on this machine, or on pretend hosts

`standalone` runs one service in a process of its own. Under both lie `process` (signals and task
groups), `log_format`, `listener` and `certificate` (the API's socket), and `home_files`.
"""
