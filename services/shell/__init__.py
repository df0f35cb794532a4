"""The keeper: the main process of a shell's job. It runs as the job's account, like the shell."""
