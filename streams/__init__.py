"""The log that carries events and the journal: its topics, interface and back ends.

Private, with all that is in it: programs import from `tenure`.
"""
