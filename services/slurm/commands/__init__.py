"""A module for each command. Its `run` takes the arguments, and may give an exit code."""
