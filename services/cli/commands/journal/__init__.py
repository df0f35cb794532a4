"""The commands that read the journal: `tenure decisions`, and the actions of `tenure audit`."""
