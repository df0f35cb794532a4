"""`tenure accept`: tries every path that needs a real GPU, on a throwaway cluster of this machine.

`command` starts the cluster and prints the report, `checks` submits jobs and judges them, and
`cuda_job` is the program that those jobs run.
"""
