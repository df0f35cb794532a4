"""The commands that run a cluster: `up`, `serve`, `agent` and `rebuild`.

They read flags and print. The services are wired together in `services/runtime`.
"""
