"""Hosts: how they join and leave, and how they are drained, checked and repaired."""
