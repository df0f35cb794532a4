"""`tenure demo`: `command` starts a throwaway cluster, on which `story` runs `trainer` jobs."""
