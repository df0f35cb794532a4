"""What a job is told about itself, and the request that takes it to a supervisor."""

from tenure.schemas.api import Launch
from tenure.schemas.hosts import AssignedRun
from tenure.schemas.units import SECOND, seconds
from tenure.services.agent.supervision.run_folder import TAG_VARIABLE, Request, RunFolder


def variables_of(run: AssignedRun, host: str, tag: str, unix_time: float) -> dict[str, str]:
    return {
        # Indices and not UUIDs, which some frameworks fail to parse. The order makes them NVML's.
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, run.gpus)),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "TENURE_JOB_ID": str(run.job),
        "TENURE_RUN": str(run.run),
        "TENURE_HOST": host,
        "TENURE_HOST_RANK": str(run.hosts.index(host)),
        "TENURE_HOST_COUNT": str(len(run.hosts)),
        # Whole seconds suit a shell's arithmetic, and rounding down promises nothing false.
        "TENURE_PROTECTED_UNTIL": str(int(unix_time + seconds(run.min_runtime))),
        "TENURE_GRACE": str(seconds(run.grace) if run.grace % SECOND else run.grace // SECOND),
        TAG_VARIABLE: tag,
    }


def request_for(
    run: AssignedRun, launch: Launch, folder: RunFolder, variables: dict[str, str], as_owner: bool
) -> Request:
    return Request(
        run_folder=str(folder.path),
        argv=list(launch.command.argv),
        folder=launch.command.folder,
        environment=launch.environment,
        variables=variables,
        account=launch.user if as_owner else None,
        min_runtime_seconds=seconds(run.min_runtime),
        grace_seconds=seconds(run.grace),
        lease_seconds=seconds(run.lease_term) if run.lease_term else None,
    )
