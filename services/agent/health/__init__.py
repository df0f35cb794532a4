"""A host's checks, and the repairs that the scheduler orders."""
