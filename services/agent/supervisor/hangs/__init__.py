"""Notices that a run shows no progress, and records where its programs are stuck."""
