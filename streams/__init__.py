"""The log that carries events and the journal. Private: programs import from `tenure`.

Start at `log.py`, the interface, and `topics.py`. `events.py` and `journal.py` say how events and
steps are stored in any log. The back ends are `embedded.py`, on SQLite, and `kafka/`.
"""
