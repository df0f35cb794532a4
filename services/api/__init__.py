"""The HTTP API: turns requests into events, and answers questions from the fold and SQL."""
