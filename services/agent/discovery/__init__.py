"""Finds what this machine has to offer. Start with `discover_machine` in machine.py.

nvidia.py and amd.py each describe their vendor's GPUs in the types of accelerators.py.
"""
