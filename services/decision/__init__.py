"""The decision service, which writes the journal, and the audit, which checks it."""
