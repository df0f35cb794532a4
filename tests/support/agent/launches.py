"""Places a run on the agent's rig with more of a `Launch` than a command."""

import shlex

from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun
from tenure.schemas.jobs import Command
from tests.support.agent.rig import python

# It goes on after its signal, until the test lets it end.
TRAINER = """
import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGTERM})
os.write(1, b"pid %d\\n" % os.getpid())
os.write(1, b"got %d\\n" % signal.sigwait({signal.SIGUSR1, signal.SIGTERM}))
while not os.path.exists("go"):
    time.sleep(0.01)
os.write(1, b"saved\\n")
"""
TRAIN = shlex.join(python(TRAINER))


def place(rig, command, **fields):
    """Each field goes where it belongs: to the command, the run, the rig or the launch."""

    def take(names):
        return {name: fields.pop(name) for name in names if name in fields}

    terms = take((*AssignedRun.__struct_fields__, "folder", "user", "environment"))
    how = take(Command.__struct_fields__)
    job = rig.place(command, **terms)
    launch = rig.launches[job]
    rig.launches[job] = replace(launch, command=replace(launch.command, **how), **fields)
    return job
