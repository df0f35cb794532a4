"""The commands that need no cluster: `workload`, `import`, `simulate`, `compare` and `stability`.

They read flags and print. The work is done in `services/simulator` and `services/importer`.
"""
