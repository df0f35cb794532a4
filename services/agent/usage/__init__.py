"""Measures what a host's runs really use. Start with sampler.py.

probe.py reads the GPUs, and meter.py turns readings into samples and judges what is idle or busy.
quiet.py gathers the signs that a run hangs.
"""
