"""Pools that grow and shrink: `growth` and `shrinking` decide, and `orders` hears how it went."""
