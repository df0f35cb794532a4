"""Waiting jobs: their order, what may hold them back, and the steps of the cycle that start them.

Start reading at `scheduling.py`.
"""
