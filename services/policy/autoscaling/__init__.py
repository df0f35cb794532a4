"""Pools that grow and shrink, by orders to the providers of their tiers.

resizing     the step of the cycle. Start reading here.
growth       which waiting jobs a pool grows for
vacancies    the hosts that are empty or on their way, which those jobs count on first
purchases    which tiers supply the rest, within their limits and the spending cap
shrinking    which hosts are drained and given back
orders       what comes of an order, and of a provider's notice that it takes a host back
"""
