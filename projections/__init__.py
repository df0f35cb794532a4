"""What is derived from the journal: pure folds, their SQL tables, and what keeps them."""
