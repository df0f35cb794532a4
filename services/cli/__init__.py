"""The `tenure` command.

`main` finds the subcommand and loads only its module, so that each starts quickly. The subcommands
are in `commands`, by subject, and `output` has what they print with.
"""
