"""cluster.toml."""
