"""What an API tells those who watch it: the lag of each service, and metrics for Prometheus."""
