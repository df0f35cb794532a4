"""The actions of `tenure audit`."""
