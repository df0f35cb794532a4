"""Hosts: how they join and leave, how they are drained, and how sick ones are repaired."""
