"""The routes about hosts: `routes.py` for people, and `agents.py` for the hosts' own agents.

`joining.py` gives hosts tokens of their own. `views.py` builds the JSON views of hosts and pools.
"""
