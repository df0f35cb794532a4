"""The processes that outlive the agent: a launcher, and the supervisors that it forks.

There is one supervisor for each run, so this package loads only the standard library.
"""
