"""The agent's side of a run. Start with run.py, which takes one from its launch to its exit.

grant.py          its part of the host: GPUs, cores, memory and a cgroup
fencing.py        the wait until a lost run of the same job cannot be executing
request.py        what its supervisor is asked to execute
variables.py      its environment
slurm_steps.py    what a Slurm job's steps are told of the host
handles.py        how the agent talks to the launcher and to its supervisor
log_upload.py     its output, on the way to the API
suspending.py     whether it may be dumped or restored, and the folder of images
suspend_trial.py  the trial that shows whether this machine can suspend runs
"""
