"""What `tenure doctor` looks at. It changes nothing."""
