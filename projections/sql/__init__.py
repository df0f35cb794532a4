"""SQL: the tables that are rebuilt from the journal, and the store, which is not."""
