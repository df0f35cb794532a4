"""What is derived from the journal: pure folds, their SQL tables, and what keeps them.

Private, with all that is in it: programs import from `tenure`.
"""
