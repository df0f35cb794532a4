"""A cluster's configuration, and cluster.toml, which serves a live cluster and a simulation alike.

Start at `cluster.py`.

cluster, pools, health          the settings, and the checks on them
changes                         what a manager may change: one budget at a time
reading, host_tables, values    from cluster.toml to settings
writing                         from settings to cluster.toml
merging                         reconciles an edited file with managers' changes
"""
