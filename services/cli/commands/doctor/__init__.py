"""`tenure doctor`: finds set-up mistakes and damage, and says how to fix each. It changes nothing.

`command` runs the checks of `cluster`, `storage` and `host` in order. Each yields `findings`.
"""
