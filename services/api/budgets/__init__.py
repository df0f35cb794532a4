"""The routes about budgets and the configuration. Start reading at `routes.py`.

`views.py` shows each budget's share and standing, `changes.py` makes and calls off changes, and
`history.py` lists who changed what.
"""
