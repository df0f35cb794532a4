"""Answers `tenure why`. It makes the same searches as the cycle, and decides nothing.

explainer        the entry point, which puts the answer together
dry_run          what the cycle would find for a job if its turn came now
pending_reason   that finding in words, and `shortfall` for why no free slots will do
suggestions      the smallest changes to a job that would start it sooner
"""
