"""Places a run on the agent's rig with more of a `Launch` than a command."""

from msgspec.structs import replace

from tenure.schemas.commands import Command
from tenure.schemas.hosts import AssignedRun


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
