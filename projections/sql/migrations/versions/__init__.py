"""One script for each revision. A released script never changes."""
