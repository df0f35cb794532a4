"""One folder for each program, above the pure core in `policy`.

Private, with all that is in it: programs import from `tenure`.
"""
