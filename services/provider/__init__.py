"""Providers: what makes the hosts of an elastic pool, and takes them back."""
