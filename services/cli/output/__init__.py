"""How results are printed. Nothing here parses arguments.

    terminal, tables   lines, notes, JSON and tables
    phrases            times, and the state of a job or a host, in words
    cluster, decisions, report, stability   the tables and lines for each of those subjects

Results go to standard output and notes to standard error. Text that other people wrote passes
through `printable`, so that it cannot control the terminal.
"""
