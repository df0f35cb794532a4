"""Finds what this machine has to offer."""
