"""A run's environment: what it inherits from its submitter, and what it is told about itself."""

import math
import time
from collections.abc import Container, Mapping

from tenure.schemas.assignment import AssignedRun, Launch
from tenure.schemas.endpoints import address_with_port
from tenure.schemas.jobs import Rendezvous
from tenure.schemas.roles import in_variables
from tenure.schemas.system.run_variables import RUN_FILE_VARIABLE
from tenure.schemas.units import SECOND, seconds
from tenure.services.agent.runs.grant import GRANT_VARIABLES
from tenure.services.agent.runs.slurm_steps import MPI_PREFIXES
from tenure.services.agent.supervisor.accelerate import needs_peers, with_flags
from tenure.services.agent.supervisor.containers import MARK_VARIABLE
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE

Variables = dict[str, str]

# These are set elsewhere, and only for some runs, so a submitter's stale value could get through.
NEVER_INHERITED = (MARK_VARIABLE, RUN_FILE_VARIABLE, "TENURE_WORKSPACE")
NEVER_INHERITED_PREFIXES = ("TENURE_ROLE", "TENURE_ENDPOINT_", "TENURE_PORT_")
# When one job submits another, these describe the first one's rank and peers.
RANK_PREFIXES = ("PET_", "TORCHELASTIC_", "TORCH_ELASTIC_", "ROLE_", *MPI_PREFIXES)
RANK_NAMES = {
    *("MASTER_ADDR", "MASTER_PORT", "JAX_COORDINATOR_ADDRESS", "NODE_RANK", "RANK", "WORLD_SIZE"),
    *("LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE"),
}


def inherited(launch: Launch, own: Container[str]) -> Variables | None:
    """The submitter's environment, less the names that are Tenure's `own` to set or leave unset.

    SLURM_ variables are kept for a Slurm job, since `sbatch` has already filtered those.
    """
    if (given := launch.environment) is None:
        return None
    prefixes = RANK_PREFIXES if launch.command.slurm else (*RANK_PREFIXES, "SLURM_")

    def is_stale(name: str) -> bool:
        if name in own or name in NEVER_INHERITED or GRANT_VARIABLES.fullmatch(name):
            return True
        if name.startswith(NEVER_INHERITED_PREFIXES):
            return True
        return "TENURE_JOB_ID" in given and (name in RANK_NAMES or name.startswith(prefixes))

    return {name: value for name, value in given.items() if not is_stale(name)}


def as_text(values: Mapping[str, object]) -> Variables:
    """A variable whose value is None stays unset."""
    return {name: str(value) for name, value in values.items() if value is not None}


def defaults(launch: Launch) -> Variables:
    """Python buffers what it prints to a pipe, and loses it when a signal kills the program."""
    return {} if "PYTHONUNBUFFERED" in (launch.environment or {}) else {"PYTHONUNBUFFERED": "1"}


def for_run(run: AssignedRun, launch: Launch, host: str, tag: str) -> dict[str, object]:
    """The TENURE_ variables that describe the run. The site's scripts get them too."""
    return {
        "TENURE_JOB_ID": run.job,
        "TENURE_JOB_NAME": launch.name,
        "TENURE_JOB_USER": launch.user,
        "TENURE_JOB_BUDGET": launch.budget,
        "TENURE_ARRAY_ID": launch.array,
        "TENURE_ARRAY_INDEX": launch.array_index,
        "TENURE_RUN": run.run,
        "TENURE_HOST": host,
        "TENURE_HOSTS": ",".join(run.hosts),
        "TENURE_HOST_RANK": run.hosts.index(host),
        "TENURE_HOST_COUNT": len(run.hosts),
        "TENURE_RENDEZVOUS_ADDRESS": run.rendezvous and run.rendezvous.address,
        "TENURE_RENDEZVOUS_PORT": run.rendezvous and run.rendezvous.port,
        # A shell's arithmetic needs whole seconds, and rounding down never promises too much.
        "TENURE_PROTECTED_UNTIL": int(time.time() + seconds(run.min_runtime)),
        "TENURE_GRACE": seconds(run.grace) if run.grace % SECOND else run.grace // SECOND,
        "TENURE_STOP_SIGNAL": launch.command.stop_signal.removeprefix("SIG"),
        TAG_VARIABLE: tag,
        **(_addresses(run.rendezvous) if run.rendezvous else {}),
    }


def _addresses(rendezvous: Rendezvous) -> Variables:
    variables = {}
    for role in rendezvous.roles:
        variables[f"TENURE_ROLE_{in_variables(role.role)}_HOSTS"] = ",".join(role.hosts)
        variables[f"TENURE_ROLE_{in_variables(role.role)}_ADDRESSES"] = ",".join(role.addresses)
    for each in rendezvous.endpoints:
        name = in_variables(each.name)
        variables[f"TENURE_ENDPOINT_{name}"] = address_with_port(each.address, each.port)
        variables[f"TENURE_PORT_{name}"] = str(each.port)
    return variables


def for_frameworks(run: AssignedRun, launch: Launch, host: str) -> Variables:
    """What torchrun, Lightning and JAX read. A script written for Slurm sets its own."""
    if run.rendezvous is None or launch.command.slurm:
        return {}
    address, port, rank = run.rendezvous.address, run.rendezvous.port, run.hosts.index(host)
    variables = {
        "MASTER_ADDR": address,
        "MASTER_PORT": port,
        "NODE_RANK": rank,
        "JAX_COORDINATOR_ADDRESS": address_with_port(address, port),
        # torchrun reads the defaults of its flags only from PET_ variables.
        "PET_MASTER_ADDR": address,
        "PET_MASTER_PORT": port,
        "PET_NNODES": len(run.hosts),
        "PET_NODE_RANK": rank,
        "PET_NPROC_PER_NODE": len(run.gpus) or 1,
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": math.ceil(seconds(run.grace)),
    }
    return as_text(variables)


def for_each_process(run: AssignedRun, launch: Launch, host: str) -> tuple[Variables, ...]:
    """The extra variables of each process to start on this host.

    A single process gets no LOCAL_RANK: with one, Lightning and accelerate start no workers.
    """
    host_rank, count = run.hosts.index(host), len(run.gpus) or 1
    if launch.command.first_host_only and host_rank:
        return ()
    # On a host with one GPU, `accelerate launch` starts its script with no rank of its own.
    needs_rank = count == 1 and is_plain_accelerate_gang(run, launch)
    if not (launch.command.per_gpu or needs_rank):
        return ({},)
    hosts = 1 if launch.command.first_host_only else len(run.hosts)
    return tuple(
        {
            "RANK": str(host_rank * count + local_rank),
            "WORLD_SIZE": str(hosts * count),
            "LOCAL_RANK": str(local_rank),
            "LOCAL_WORLD_SIZE": str(count),
            "GROUP_RANK": str(host_rank),
        }
        for local_rank in range(count)
    )


def argv_of(run: AssignedRun, launch: Launch, host: str) -> list[str]:
    if not (run.rendezvous and is_plain_accelerate_gang(run, launch)):
        return list(launch.command.argv)
    return with_flags(
        launch.command.argv,
        num_machines=len(run.hosts),
        num_processes=len(run.hosts) * (len(run.gpus) or 1),
        machine_rank=run.hosts.index(host),
        main_process_ip=run.rendezvous.address,
        main_process_port=run.rendezvous.port,
    )


def is_gang_of_peers(run: AssignedRun, launch: Launch) -> bool:
    """Whether the command starts on several hosts, and relies on Tenure to say which."""
    return len(run.hosts) > 1 and not (
        run.roles or launch.command.first_host_only or launch.command.slurm
    )


def is_plain_accelerate_gang(run: AssignedRun, launch: Launch) -> bool:
    is_plain = needs_peers(launch.command.argv) and not launch.command.per_gpu
    return is_plain and is_gang_of_peers(run, launch)
