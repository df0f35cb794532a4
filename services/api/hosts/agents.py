"""The routes that a host's agent calls. The guard has checked that its token is for that host.

An agent joins, then long-polls for its assignment, and fetches the launch details of each new run.
It sends back heartbeats, reports, output and usage samples. The agent inside `tenure up` needs no
HTTP: its `InProcessLink` (services/runtime/local_agent.py) calls `assignment_after` and
`launch_details` directly.
"""

import re
from itertools import chain

from litestar import get, post
from litestar.params import FromPath, FromQuery, JSONBody
from msgspec.structs import replace

from tenure.schemas.assignment import Assignment, ImageId, Launch
from tenure.schemas.config.health import LAST_CHECK_NUMBER
from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.events import (
    AgentReport,
    Heartbeat,
    HostJoined,
    MilestonesReached,
    RunExited,
    RunQuiet,
    RunReport,
)
from tenure.schemas.formats import PROTOCOL_HEADER
from tenure.schemas.hosts import Condition, HostSpec
from tenure.schemas.http.exec import RUN_TOKEN
from tenure.schemas.http.output import MAX_CHUNK_BYTES, MAX_STDERR_RANGES, MAX_TIMES, OutputUpload
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.jobs import Milestones
from tenure.schemas.limits import (
    MAX_CPUS_PER_HOST,
    MAX_ENDPOINTS,
    MAX_EVENTS_PER_STEP,
    MAX_GPUS_PER_HOST,
    MAX_IMAGES_PER_QUERY,
)
from tenure.schemas.options.kinds import LARGEST
from tenure.schemas.quiet import Quiet
from tenure.schemas.roles import is_name
from tenure.schemas.units import seconds_or_none
from tenure.schemas.usage import UsageSampled, find_sample_fault
from tenure.schemas.wording import plural
from tenure.services.api import checks
from tenure.services.api.auth.roles import Action
from tenure.services.api.backend import Backend
from tenure.services.api.checks import Wait
from tenure.services.api.errors import Forbidden
from tenure.services.api.request import ApiRequest
from tenure.services.api.secrets.for_jobs import secret_variables, withdraw_run
from tenure.streams.events import encode_event
from tenure.streams.topics import Topic

MAX_DETAIL_LENGTH = 4096
LATEST_TIME = 2**47  # in the year 6429, which a reader can still write as a date
# An agent of protocol 1 ignores these fields of a command, and so would run the job wrongly.
_NEED_PROTOCOL_2 = ("snapshot", "roles", "endpoints")


@post("/agent/{host:str}/join", action=Action.BE_AGENT, status_code=200)
async def join(
    request: ApiRequest,
    host: FromPath[str],
    data: JSONBody[HostSpec],
    condition: FromQuery[Condition] = Condition.WELL,
    detail: FromQuery[str] = "",
    site_checks: FromQuery[list[int] | None] = None,
) -> Assignment:
    """Add a host to the cluster, update it, or bring it back after it was lost.

    The query carries the result of its health checks.
    """
    _check_host("name", data.name, host)
    checks.check_range("gpus", data.gpus, most=MAX_GPUS_PER_HOST)
    checks.check_range("cpus", data.cpus, most=MAX_CPUS_PER_HOST)
    checks.check_text("gpu_model", data.gpu_model)
    checks.check_text("agent", data.agent)
    checks.check_text("detail", detail, MAX_DETAIL_LENGTH)
    failing = tuple(site_checks or ())
    _check_site_checks(failing)
    request.backend.last_heard.hear(host)
    await request.backend.writer.send(HostJoined(data, condition, detail, failing))
    return assignment_now(request.backend, host)


@get("/agent/{host:str}/assignment", action=Action.BE_AGENT)
async def get_assignment(
    request: ApiRequest, host: FromPath[str], after: FromQuery[int | None] = None, wait: Wait = 0
) -> Assignment:
    """Get the runs that the host should hold. With `after`, wait for a change since that step."""
    checks.check_range("after", after or 0, most=checks.LARGEST_ID)
    return await assignment_after(request.backend, host, after, wait)


async def assignment_after(
    backend: Backend, host: str, after: int | None, wait: float
) -> Assignment:
    """Wait for a change since the step `after`. With none, answer as of the journal's end."""
    follower = backend.follower
    if after is None or after > follower.step:
        await follower.sync()
    if after is not None:
        if after > follower.step:
            raise Unavailable(
                f"the journal ends at step {follower.step}, before step {after}: this is another "
                "cluster, or one restored from a backup. Ask again with no `after`."
            )
        assignments = follower.replica.assignments
        await follower.notifier.wait_until(host, lambda: assignments.of(host).step > after, wait)
    return assignment_now(backend, host)


def assignment_now(backend: Backend, host: str) -> Assignment:
    replica = backend.follower.replica
    head, assignment = replica.head, replica.assignments.of(host)
    return replace(assignment, cluster=head.origin, step=head.step, log=replica.log_id)


@post("/agent/{host:str}/heartbeat", action=Action.BE_AGENT, status_code=204)
async def heartbeat(request: ApiRequest, host: FromPath[str]) -> None:
    """Report that the agent is alive."""
    await request.backend.usage.append(Heartbeat(host))


@get("/agent/{host:str}/jobs/{id:int}/launch", action=Action.BE_AGENT)
async def get_launch(request: ApiRequest, host: FromPath[str], id: FromPath[int]) -> Launch:
    """Get the command and environment of a job that is placed on this host."""
    launch = await launch_details(request.backend, host, id)
    if request.headers.get(PROTOCOL_HEADER) == "1":
        for field in _NEED_PROTOCOL_2:
            if getattr(launch.command, field):
                raise BadInput(f"{host}'s agent is too old for job {id}'s `{field}`. Upgrade it.")
    return launch


async def launch_details(backend: Backend, host: str, id: int) -> Launch:
    job = await backend.lookup.job(id)
    # An agent that reads decisions from Kafka may be ahead of this API.
    await backend.follower.wait_for(lambda: job.run and host in job.run.hosts)
    if not (job.run and host in job.run.hosts):
        raise NotFound(f"job {id} is not assigned to {host}. Fetch the assignment again.")
    # A launch counts as a heartbeat. So a host that has been silent since before a placement is
    # known not to have launched the run.
    backend.usage.append_soon(Heartbeat(host))
    has_waited = job.run.start > job.submitted
    credential = await backend.run_tokens.issue(id, job.run.number)
    if (command := job.request.command) is None:
        raise BadInput(f"job {id} was submitted with no command. Submit it again with one.")
    environment = None
    if command.environment is not None:
        environment = await backend.environments.find(command.environment)
        if environment is None:
            await withdraw_run(backend, job)
    secrets = await secret_variables(backend, job)
    person = backend.cluster.config_state.people.get(job.request.user)
    return Launch(
        user=backend.cluster.config_state.account_of(job.request.user),
        command=command,
        environment=environment,
        name=job.request.name,
        budget=job.budget,
        time_limit=seconds_or_none(job.request.time_limit),
        array=job.array,
        array_index=job.index,
        site=backend.cluster.config.jobs,
        access=secrets | {RUN_TOKEN: credential},
        min_free_disk_mib=backend.cluster.config.health.min_free_disk_mib,
        quiet_after=backend.cluster.config.policy.quiet_after,
        min_uid=backend.cluster.config.sign_in.min_uid if person and person.from_groups else 0,
        keeps_files=command.snapshot or backend.cluster.config.jobs.max_results_mib > 0,
        checks_commit=bool(command.commit) and not command.snapshot and has_waited,
    )


@get("/agent/{host:str}/images", action=Action.BE_AGENT)
async def get_wanted_images(
    request: ApiRequest, host: FromPath[str], image: FromQuery[list[str] | None] = None
) -> list[ImageId]:
    """Get those of the images, each named JOB.RUN, that a job may yet restore.

    The agent deletes the others.
    """
    named = [re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,9})", each) for each in image or ()]
    if len(named) > MAX_IMAGES_PER_QUERY or not all(named):
        raise BadInput(f"`image` is wrong. Give at most {MAX_IMAGES_PER_QUERY}, each like 12.1.")
    await request.backend.follower.sync()

    def is_wanted(id: int, run: int) -> bool:
        if (job := request.backend.cluster.live.get(id)) is None:
            return False
        images = job.image, job.run and job.run.image
        is_being_dumped = job.run is not None and job.run.number == run
        return is_being_dumped or any(each and each.run == run for each in images)

    ids = [(int(each[1]), int(each[2])) for each in named if each]
    return [id for id in ids if is_wanted(*id)]


@post("/agent/{host:str}/jobs/{id:int}/output", action=Action.BE_AGENT, status_code=204)
async def add_output(
    request: ApiRequest, host: FromPath[str], id: FromPath[int], data: JSONBody[OutputUpload]
) -> None:
    """Store a chunk of a run's output.

    Bytes before the last stored offset are dropped, and so are those over a quota. That is not an
    error: the job's readers are told of the gap.
    """
    backend = request.backend
    _check_host("host", data.host, host)
    checks.check_range("run", data.run, least=1)
    checks.check_range("offset", data.offset, most=checks.LARGEST_ID)
    checks.check_text("cut", data.cut)
    _check_offsets("stderr", data, [*chain.from_iterable(data.stderr)], 2 * MAX_STDERR_RANGES)
    _check_offsets("times", data, [offset for offset, _ in data.times], MAX_TIMES)
    for time in (data.ended or 0, *(time for _, time in data.times)):
        checks.check_range("time", time, most=LATEST_TIME)
    if len(data.data) > MAX_CHUNK_BYTES:
        raise BadInput(f"`data` has {len(data.data):,} bytes. Send at most {MAX_CHUNK_BYTES:,}.")
    if await _gpus_on_host(backend, id, data.run, host) is None:
        raise NotFound(f"job {id} had no run {data.run} on {host}. Drop its output.")
    owner = (await backend.lookup.job(id)).request.user
    await backend.output.add(id, owner, data, backend.cluster.config)
    backend.notifier.notify(id)


@post("/agent/{host:str}/reports", action=Action.BE_AGENT, status_code=204)
async def add_reports(
    request: ApiRequest, host: FromPath[str], data: JSONBody[list[AgentReport]]
) -> None:
    """Report exits and other changes on the host.

    This returns once the reports are in the log. Repeat each until the assignment reflects it.
    """
    if len(data) > MAX_EVENTS_PER_STEP:
        raise BadInput(f"there are {len(data):,} reports. Send at most {MAX_EVENTS_PER_STEP:,}.")
    for report in data:
        _check_host("host", report.host, host)
        checks.check_text("detail", getattr(report, "detail", ""), MAX_DETAIL_LENGTH)
        _check_site_checks(getattr(report, "site_checks", ()))
        if isinstance(report, RunReport):
            checks.check_range("job", report.job, 1, checks.LARGEST_ID)
            checks.check_range("run", report.run, least=1)
        if isinstance(report, RunExited):
            checks.check_range("exit_code", report.exit_code or 0, least=-LARGEST)
        if isinstance(report, RunQuiet):
            _check_quiet(report.quiet)
        if isinstance(report, MilestonesReached):
            _check_milestones(report.milestones)
    await request.backend.writer.append(Topic.HOSTS, list(map(encode_event, data)))


@post("/agent/{host:str}/usage", action=Action.BE_AGENT, status_code=204)
async def add_sample(
    request: ApiRequest, host: FromPath[str], data: JSONBody[UsageSampled]
) -> None:
    """Report what the host's runs use. A repeated sample counts once."""
    backend = request.backend
    _check_host("host", data.host, host)
    if fault := find_sample_fault(data):
        raise BadInput(fault)
    for each in data.runs:
        gpus = await _gpus_on_host(backend, each.job, each.run, host)
        if gpus is None:
            raise NotFound(f"job {each.job} had no run {each.run} on {host}. Drop its sample.")
        if len(each.loads) != len(gpus):
            raise BadInput(f"job {each.job} has {plural(len(gpus), 'GPU')}. Give a load for each.")
    await backend.usage.append(data)


async def _gpus_on_host(backend: Backend, id: int, run: int, host: str) -> tuple[int, ...] | None:
    """The run's GPUs on the host, or None if the job had no such run there."""
    job = await backend.lookup.job(id)
    if run > job.runs:
        await backend.follower.sync()
    runs = await backend.lookup.runs(id, range(run, min(run, job.runs) + 1))
    return next((m.gpus for each in runs for m in each.members if m.host == host), None)


def _check_offsets(field: str, upload: OutputUpload, offsets: list[int], most: int) -> None:
    edges = [upload.offset, *offsets, upload.offset + len(upload.data)]
    if len(offsets) > most or edges != sorted(edges):
        raise BadInput(f"`{field}` must have at most {most:,} offsets within `data`, in order.")


def _check_quiet(quiet: Quiet) -> None:
    checks.check_range("silent_for", quiet.silent_for, most=checks.LARGEST_ID)
    checks.check_range("longest_pause", quiet.longest_pause or 0, most=checks.LARGEST_ID)
    checks.check_range("the number of idle_gpus", len(quiet.idle_gpus), most=MAX_GPUS_PER_HOST)
    for gpu in quiet.idle_gpus:
        checks.check_range("each of idle_gpus", gpu, most=MAX_GPUS_PER_HOST - 1)


def _check_milestones(milestones: Milestones) -> None:
    if len(milestones.listening) > MAX_ENDPOINTS or not all(map(is_name, milestones.listening)):
        raise BadInput(f"`listening` is wrong. List at most {MAX_ENDPOINTS} names of endpoints.")


def _check_site_checks(numbers: tuple[int, ...]) -> None:
    if list(numbers) != [n for n in range(1, LAST_CHECK_NUMBER + 1) if n in numbers]:
        raise BadInput(
            f"`site_checks` is wrong. List numbers from 1 to {LAST_CHECK_NUMBER}, in order."
        )


def _check_host(field: str, named: str, host: str) -> None:
    if named != host:
        raise Forbidden(f"`{field}` is {named[:130]!r}, but this route is only for {host}.")
