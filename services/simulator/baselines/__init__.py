"""Other schedulers' policies, to compare with. None of this runs on a live cluster."""
