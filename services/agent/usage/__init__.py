"""What a host's runs really use."""
