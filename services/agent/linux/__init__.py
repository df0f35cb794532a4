"""The agent's use of Linux and systemd: cgroups, the device filter, /proc and /sys."""
