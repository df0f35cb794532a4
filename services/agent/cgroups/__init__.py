"""What the agent asks of cgroup v2."""
