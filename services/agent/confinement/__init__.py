"""Gives each run its part of a host, and keeps it to that."""
