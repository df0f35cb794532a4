"""Audits: checking the journal, looking back through it, and copying it out and in."""
