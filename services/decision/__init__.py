"""The decision service: the one writer of the journal.

Start reading at `service.py`, which waits for election, and then at `leader.py`, which loops:

    input topics -> inbox -> the policy's core -> one step, committed to the journal
         ^                                              |
         +------ results <- webhooks, autoscaler <------+
         +------ failure_detector <- hosts' heartbeats

The core does no I/O. So the leader's other tasks carry out what it has decided, and tell it of
results and of silent hosts by events, as anyone else would.
"""
