"""The commands that connect to a running job: `exec`, `forward`, `shell` and those for `ssh`.

Each asks the client for a session inside the run, which travels through the API and the agent's
tunnel. `console` joins a session to this terminal, and `forwarding` joins one to a local port.
"""
