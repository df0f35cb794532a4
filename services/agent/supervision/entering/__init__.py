"""Holds only usher.py, the helper of `tenure exec`. The rest of that is in agent/exec."""
