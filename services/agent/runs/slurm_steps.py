"""What a Slurm job's `srun` needs to know of each host. It has no other way to ask the agent."""

import json

from tenure.services.agent.supervisor.containers import ContainerSpec
from tenure.services.agent.supervisor.run_folder import RunRequest

GPUS_VARIABLE = "TENURE_GPU_INDICES"  # The host's own numbers, whatever the run calls its GPUs.
CONTAINER_VARIABLE = "TENURE_STEP_CONTAINER"  # a `ContainerSpec` with no image
# These variables tie a process to one step on one host, so no other step or job inherits them.
MPI_PREFIXES = (
    *("PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_SIZE", "PMI_FD"),
    *("PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SERVER_", "PMIX_HOSTNAME"),
    *("OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_btl_sm_backing_directory"),
)


def for_steps(request: RunRequest, gpus: tuple[int, ...], container: ContainerSpec) -> RunRequest:
    own = {GPUS_VARIABLE: ",".join(map(str, gpus)), CONTAINER_VARIABLE: json.dumps(container)}
    return request._replace(
        variables=request.variables | own, may_use_docker=container.runtime == "docker"
    )
