"""The decision service, which writes the journal."""
