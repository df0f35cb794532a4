"""The one definition of each metric, for live reports and simulations. It imports no I/O."""
