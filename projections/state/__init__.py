"""The cluster as a fold of decisions. No I/O, clock or randomness, and no judgement."""
