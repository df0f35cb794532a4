"""One folder for each program, above the pure core in `policy`."""
