"""Plays a trace of jobs through the scheduler's own core, and scores the schedule."""
