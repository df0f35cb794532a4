"""The agent's part in suspending runs. supervisor/suspend/ has the dump and the restore themselves.

trial    finds out whether this machine can suspend, by suspending a small program
support  tells the scheduler so, plans each run's part, and deletes images that are not needed
"""
