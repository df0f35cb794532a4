"""`squeue`: the jobs that wait or run."""

import time

from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import JobState
from tenure.services.slurm.job_ids import parse_job_ids
from tenure.services.slurm.listing.jobs import (
    MIN_JOB_AGE_SECONDS,
    STATE_CODES,
    SlurmJob,
    parse_states,
    select_jobs,
    uid_of,
)
from tenure.services.slurm.listing.tables import Field, TableFormat
from tenure.services.slurm.notation import format_elapsed, format_memory, format_time
from tenure.services.slurm.options import (
    CLUSTER,
    ONE_CLUSTER,
    FlagParser,
    Flags,
    env_flags,
    flags,
    split_flag,
)

OPTIONS = FlagParser(
    "squeue [FLAGS]",
    flags("j/jobs= job= u/user= users= me n/name= A/account= p/partition= w/nodelist= t/states="),
    flags("o/format= O/Format= l/long start h/noheader r/array S/sort= a/all only-job-state"),
    flags("noconvert local hide v/verbose P/priority json"),
    ONE_CLUSTER,
    flags("q/qos= R/reservation= L/licenses=", refused="no job has one", unless="normal"),
    flags("i/iterate=", refused="use `watch squeue`"),
    flags("s/steps?", refused="use `sacct -j ID` or `sstat -a -j ID`"),
    flags("yaml", refused="use --json"),
    same="job=jobs users=user",
)
FORMATS = {
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
}
LIVE = {"PENDING", "RUNNING", "COMPLETING"}


def _limit(entry: SlurmJob, spent: int = 0) -> str:
    limit = entry.job.time_limit
    return "UNLIMITED" if limit is None else format_elapsed(limit - spent, short=True)


def _where_or_why(entry: SlurmJob) -> str:
    is_reason = entry.state in ("PENDING", "FAILED", "TIMEOUT")
    return f"({entry.reason})" if is_reason else entry.nodelist


FIELDS: list[Field[SlurmJob]] = [
    Field("i", "jobarrayid", "JOBID", lambda e: e.id),
    Field("A", "jobid", "JOBID", lambda e: e.raw_id),
    Field("F", "arrayjobid", "ARRAY_JOB_ID", lambda e: e.job.array or e.job.id),
    Field("K", "arraytaskid", "ARRAY_TASK_ID", lambda e: e.task),
    Field("j", "name", "NAME", lambda e: e.job.name),
    Field("k", "comment", "COMMENT", lambda e: e.job.comment or "(null)"),
    Field("u", "username", "USER", lambda e: e.job.user),
    Field("U", "userid", "UID", lambda e: uid_of(e.job.user) or "N/A"),
    Field("a", "account", "ACCOUNT", lambda e: e.job.budget),
    Field("P", "partition", "PARTITION", lambda e: e.partition),
    Field("q", "qos", "QOS", lambda e: "normal"),
    Field("t", "statecompact", "ST", lambda e: STATE_CODES[e.state]),
    Field("T", "state", "STATE", lambda e: e.state),
    Field("r", "reason", "REASON", lambda e: e.reason),
    Field("R", "reasonlist", "NODELIST(REASON)", _where_or_why),
    Field("E", "dependency", "DEPENDENCY", lambda e: e.dependency),
    Field("Q", "prioritylong", "PRIORITY", lambda e: e.job.priority),
    Field("p", "priority", "PRIORITY", lambda e: e.job.priority),
    Field("y", "nice", "NICE", lambda e: -e.job.priority),
    Field("M", "timeused", "TIME", lambda e: format_elapsed(e.elapsed, short=True), True),
    Field("l", "timelimit", "TIME_LIMIT", _limit, True),
    Field("L", "timeleft", "TIME_LEFT", lambda e: _limit(e, e.elapsed), True),
    Field("V", "submittime", "SUBMIT_TIME", lambda e: format_time(e.job.submitted)),
    Field("S", "starttime", "START_TIME", lambda e: format_time(e.expected_start, "N/A")),
    Field("", "eligibletime", "ELIGIBLE_TIME", lambda e: format_time(e.eligible)),
    Field("e", "endtime", "END_TIME", lambda e: format_time(e.end, "NONE" if e.started else "N/A")),
    Field("D", "numnodes", "NODES", lambda e: e.nodes),
    Field("N", "nodelist", "NODELIST", lambda e: e.nodelist),
    Field("B", "batchhost", "EXEC_HOST", lambda e: next(iter(e.hosts), "n/a")),
    Field("Y", "schednodes", "SCHEDNODES", lambda e: "(null)"),
    Field("C", "numcpus", "CPUS", lambda e: e.cpus),
    Field("c", "mincpus", "MIN_CPUS", lambda e: e.cpus_per_node),
    Field("m", "minmemory", "MIN_MEMORY", lambda e: format_memory(e.memory_per_node)),
    Field("b", "tres-per-node gres", "TRES_PER_NODE", lambda e: e.gres),
    Field("f", "feature", "FEATURES", lambda e: "&".join(e.job.needs.labels) or "(null)"),
    Field("v", "reservation", "RESERVATION", lambda e: "(null)"),
    Field("w", "wckey", "WCKEY", lambda e: (e.notes and e.notes.wckey) or "(null)"),
    Field("Z", "workdir", "WORK_DIR", lambda e: e.folder or "(null)"),
    Field("o", "command", "COMMAND", lambda e: e.command or "(null)"),
    Field("", "numtasks", "TASKS", lambda e: sum(e.layout.tasks)),
    Field("", "cpus-per-task", "CPUS_PER_TASK", lambda e: e.layout.cpus_per_task),
    Field("", "hetjoboffset", "HET_JOB_OFFSET", lambda e: "N/A" if e.group is None else e.group),
    Field("", "tres-alloc tres", "TRES_ALLOC", lambda e: e.tres("cpu mem node billing gres/gpu")),
    Field("", "restartcnt", "RESTART_COUNT", lambda e: e.restarts),
    Field("", "cluster", "CLUSTER", lambda e: CLUSTER),
    Field("", "stdout", "STDOUT", lambda e: e.file("output")),
    Field("", "stderr", "STDERR", lambda e: e.file("errors")),
]


def run(words: list[str]) -> None:
    given, others = OPTIONS.read(words)
    style = next((style for style in FORMATS if style in given), "")
    variables = "account partition states sort USERS=user NAMES=name"
    is_styled = style or "format" in given or "Format" in given
    given = env_flags("SQUEUE_", variables + ("" if is_styled else " format")) | given
    form = TableFormat(FIELDS, given, FORMATS[style])
    entries = _entries(given, " ".join((given.get("jobs", ""), *others)).strip())
    order = list(STATE_CODES)
    entries.sort(key=lambda e: (e.partition, order.index(e.state), e.job.held, -e.job.priority))
    if "json" in given:
        from tenure.services.slurm.listing import as_json

        as_json.print_json("jobs", map(as_json.in_queue, entries))
    else:
        form.print(entries, default_order="S" if "start" in given else "")


def _entries(given: Flags, ids: str) -> list[SlurmJob]:
    usual = {"PENDING"} if "start" in given else LIVE
    states = parse_states(split_flag(given, "states")) or usual
    selectors, since = parse_job_ids(ids), time.time() - MIN_JOB_AGE_SECONDS
    found = select_jobs(given, selectors, None if states <= LIVE else since, "array" not in given)
    recent = [e for e in found if e.job.state == JobState.QUEUED or (e.job.ended or since) >= since]
    if len(selectors) == 1 and not recent:  # Scripts loop until this fails.
        raise BadInput(f"Invalid job id specified: {ids}. `sacct` shows ended jobs.")
    return [entry for entry in recent if entry.state in states]
