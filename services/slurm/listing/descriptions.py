"""What `scontrol show` says, as lines of KEY=VALUE. A key that would mean nothing is left out."""

import time
from collections.abc import Iterator, Sequence

from tenure.schemas.errors import BadInput
from tenure.schemas.host_lists import expand_hosts
from tenure.schemas.http.hosts import HostView
from tenure.schemas.http.jobs import JobView
from tenure.schemas.limits import MAX_ARRAY_TASKS
from tenure.services.client.client import Client
from tenure.services.slurm.job_ids import parse_job_ids
from tenure.services.slurm.listing import as_json, nodes
from tenure.services.slurm.listing.jobs import MIN_JOB_AGE_SECONDS, SlurmJob, select_jobs, uid_of
from tenure.services.slurm.messages import printable
from tenure.services.slurm.notation import (
    compress_hosts,
    format_elapsed,
    format_memory,
    format_time,
    format_tres,
    sorted_hosts,
)
from tenure.services.slurm.options import CLUSTER, VERSION
from tenure.services.slurm.plan import KILL_WAIT_SECONDS

CONFIG = {
    "ClusterName": CLUSTER,
    "KillWait": f"{KILL_WAIT_SECONDS} sec",
    "MaxArraySize": MAX_ARRAY_TASKS,
    "MinJobAge": f"{MIN_JOB_AGE_SECONDS} sec",
    "PreemptMode": "REQUEUE",
    "SchedulerType": "sched/tenure",
    "SLURM_VERSION": VERSION.split()[1],
}
_NODE_STATES = {"draining": "MIXED+DRAIN", "drained": "IDLE+DRAIN", "down*": "DOWN+NOT_RESPONDING"}


def show(entity: str, name: str, on_one_line: bool) -> Iterator[str]:
    """With no `name`, it shows all jobs, nodes or partitions."""
    if entity == "config":
        yield f"Configuration data as of {format_time(time.time())}"
        yield from (f"{key:<23} = {value}" for key, value in CONFIG.items())
        return
    find = _jobs if entity.startswith("job") else _nodes if entity.startswith("node") else _pools
    if not (blocks := find(name)) and name:
        kind = entity.removesuffix("name").removesuffix("id").removesuffix("s")
        cause = "Invalid job id specified" if kind == "job" else f"{kind.capitalize()} not found"
        raise BadInput(f"{cause}: {name}. `scontrol show {kind}` lists them.")
    for block in blocks:
        lines = list(map(printable, block))
        yield " ".join(lines) if on_one_line else "\n   ".join(lines) + "\n"


def print_as_json(entity: str, name: str) -> None:
    if entity.startswith("job"):
        as_json.print_json("jobs", map(as_json.in_queue, _find_jobs(name)))
    elif entity.startswith("node"):
        as_json.print_json("nodes", map(as_json.of_node, _find_hosts(name)))
    else:
        raise BadInput("--json is for jobs and nodes. Leave it out, or use `sinfo --json`.")


def _find_jobs(ids: str) -> list[SlurmJob]:
    return select_jobs({}, parse_job_ids(ids), time.time() - MIN_JOB_AGE_SECONDS, fold=True)


def _find_hosts(names: str) -> list[HostView]:
    wanted = expand_hosts(names)
    return [host for host in Client().hosts() if not wanted or host.name in wanted]


def _jobs(ids: str) -> list[list[str]]:
    return list(map(_describe_job, _find_jobs(ids)))


def _nodes(names: str) -> list[list[str]]:
    return list(map(_describe_node, _find_hosts(names)))


def _pools(name: str) -> list[list[str]]:
    client = Client()
    pools, hosts = client.pools(), client.hosts()
    default = nodes.default_pool(pools)
    names = (pool.name for pool in pools if name in ("", pool.name))
    return [_describe_partition(each, each == default, hosts) for each in names]


def _describe_job(entry: SlurmJob) -> list[str]:
    job, notes = entry.job, entry.notes
    array = f"ArrayJobId={job.array} ArrayTaskId={entry.task} " if job.array else ""
    array += f"ArrayTaskThrottle={job.array_limit} " if job.array_limit else ""
    limit = "UNLIMITED" if job.time_limit is None else format_elapsed(job.time_limit)
    requeue = f"Requeue={int(job.requeue)} " if isinstance(job, JobView) else ""
    array += "" if entry.group is None else f"HetJobId={job.id} HetJobOffset={entry.group} "
    tasks, each = sum(entry.layout.tasks), entry.layout.cpus_per_task
    optional = {
        "Command": entry.command or "(null)",
        "WorkDir": entry.folder,
        "Comment": job.comment,
        "StdErr": entry.file("errors"),
        "StdIn": entry.file("input"),
        "StdOut": entry.file("output"),
        "TresPerNode": entry.gres.removesuffix("N/A"),
    }
    return [
        f"JobId={entry.raw_id} {array}JobName={job.name}",
        f"UserId={job.user}({uid_of(job.user)})",
        f"Nice={-job.priority} Account={job.budget} QOS=normal",
        f"JobState={entry.state} Reason={entry.reason} Dependency={entry.dependency}",
        f"{requeue}Restarts={entry.restarts} BatchFlag={int(not notes or notes.is_batch)} "
        f"ExitCode={entry.exit_code}",
        f"RunTime={format_elapsed(entry.elapsed)} TimeLimit={limit}",
        f"SubmitTime={format_time(job.submitted)} EligibleTime={format_time(entry.eligible)}",
        f"StartTime={format_time(entry.expected_start)} EndTime={format_time(entry.end)}",
        f"Partition={entry.partition}",
        f"NodeList={entry.nodelist}",
        *(f"BatchHost={host}" for host in entry.hosts[:1]),
        f"NumNodes={entry.nodes} NumCPUs={entry.cpus} NumTasks={tasks} CPUs/Task={each}",
        f"TRES={entry.tres('cpu mem node billing gres/gpu')}",
        f"MinCPUsNode={entry.cpus_per_node} MinMemoryNode={format_memory(entry.memory_per_node)}",
        *(f"{key}={value}" for key, value in optional.items() if value),
    ]


def _describe_partition(name: str, is_default: bool, all_hosts: Sequence[HostView]) -> list[str]:
    hosts = [host for host in all_hosts if host.pool == name]
    return [
        f"PartitionName={name}",
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if is_default else 'NO'} QoS=N/A",
        "DefaultTime=NONE",
        "MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=0 MaxCPUsPerNode=UNLIMITED",
        f"Nodes={compress_hosts(sorted_hosts(host.name for host in hosts)) or '(null)'}",
        f"State=UP TotalCPUs={sum(host.cpus for host in hosts)} TotalNodes={len(hosts)}",
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
        f"TRES={nodes.tres_of(hosts, nodes=True)}",
    ]


def _describe_node(host: HostView) -> list[str]:
    state = nodes.state_of(host)
    cpus = nodes.cpus_held(host)
    held = {"cpu": cpus, "mem": host.memory_held_mib, "gres/gpu": nodes.gpus_held(host)}
    return [
        f"NodeName={host.name}",
        f"CPUAlloc={cpus} CPUTot={host.cpus}",
        f"AvailableFeatures={nodes.features_of(host)}",
        f"Gres={nodes.all_gres_of(host)}",
        f"RealMemory={host.memory_mib} AllocMem={host.memory_held_mib}",
        f"State={_NODE_STATES.get(state, state.upper())}",
        f"Partitions={host.pool}",
        f"CfgTRES={nodes.tres_of([host])}",
        f"AllocTRES={format_tres(held)}",
        *([] if state in ("idle", "mixed", "allocated") else [f"Reason={host.reason}"]),
    ]
