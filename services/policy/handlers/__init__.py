"""What each kind of event leads to. `dispatch.py` has the table of all of them."""
