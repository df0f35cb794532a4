"""What `tenure up` and `tenure serve` do to start services, and to stop them."""
