"""The processes that outlive the agent: a launcher, and the supervisors that it forks.

Each live run has a supervisor to itself, so this package loads only the standard library.
"""
