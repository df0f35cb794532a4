"""The host agent: makes one host match its assignment, and reports what happens there."""
