"""The API's part of `tenure exec`, `tenure shell` and `srun` inside a job.

Hosts accept no connections, so the client and the host's agent each open a WebSocket to the API,
and `relay.py` copies bytes between the two:

  client <-WebSocket-> API's relay <-WebSocket-> agent's tunnel <-Unix socket-> supervisor

services/agent/exec/__init__.py has the whole path, from the command to the process.

`shells.py` stores what a shell saves between its runs.
"""
