"""Providers, which make the hosts of an elastic pool and take them back.

The decision service calls `providers.py`. That picks, by the host's tier, the site's own commands
(`commands.py`) or a pretend host on this machine (`local.py`, which starts `local_agent.py`).
"""
