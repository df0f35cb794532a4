"""`tenure doctor`: finds set-up mistakes and damage, and says how to fix each. It changes nothing.

`command` runs the checks in order. They are in `connection`, `cluster`, `storage` and `host`, and
each yields `findings`.
"""
