"""A module for each command, with a `run` that takes its words."""
