"""The log that carries events and the journal: its topics, interface and back ends."""
