"""Holds only entering/usher.py, which running supervisors of 0.1.0 load by this path."""
