"""One run on this host, from its launch or adoption until its exit is ready to be reported."""

import asyncio
import logging
import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from tenure.schemas.assignment import AssignedRun, Launch
from tenure.schemas.events import RunExited
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending, SuspendedImage
from tenure.schemas.system.accounts import is_system_account
from tenure.schemas.system.retry import backoff, retry
from tenure.schemas.units import seconds
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.discovery.machine import LocalMachine
from tenure.services.agent.links.link import ControlLink, Rejected, RunNotFound
from tenure.services.agent.linux.cgroups import remove_cgroup
from tenure.services.agent.linux.process_stats import ProcessScanner
from tenure.services.agent.linux.systemd import Lingering
from tenure.services.agent.reconciler import RunId, RunStatus
from tenure.services.agent.runs.fencing import Fencing
from tenure.services.agent.runs.files import LocalFiles, SharedByRuns
from tenure.services.agent.runs.grant import Grant, apply_limits, limit_gpu_memory
from tenure.services.agent.runs.handles import LauncherHandle, SupervisorHandle
from tenure.services.agent.runs.log_upload import UPLOADS_AT_ONCE, LogUploader
from tenure.services.agent.runs.request import request_for
from tenure.services.agent.runs.suspending import SuspendSupport
from tenure.services.agent.supervisor.control import Control, Lease, RunTerms
from tenure.services.agent.supervisor.fence import Fence
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.run_folder import RunFolder, RunRecord, SuspendResult
from tenure.services.agent.supervisor.start_errors import CannotStart

LAUNCH_DETAILS_RETRIES = 20  # These give an API that is behind the journal about half a minute.
OUTPUT_WAIT_SECONDS = 1.0  # An exit waits this long for the last of its output to be uploaded.
FILES_WAIT_SECONDS = 300.0  # It waits this long for its files, if the host is about to leave.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentContext:
    """What all the hosts and runs of one agent process share."""

    link: ControlLink
    io: IoThreads
    launcher: LauncherHandle
    accounts: AccountMode
    is_real: bool = False  # The one host is this machine, and not a pretend one.
    machine: LocalMachine = field(default_factory=LocalMachine)
    lingering: Lingering | None = None
    suspending: SuspendSupport = field(default_factory=SuspendSupport)
    process_scanner: ProcessScanner = field(default_factory=ProcessScanner)
    uploads: asyncio.Semaphore = field(default_factory=partial(asyncio.Semaphore, UPLOADS_AT_ONCE))
    files: SharedByRuns = field(default_factory=SharedByRuns)


class LocalRun:
    """The host runs one of `launch`, `end_unlaunched` and `watch` as this run's task.

    Each of them ends in `watch`, which sets `status.exit` and calls `on_change`.
    """

    def __init__(
        self,
        spec: HostSpec,
        id: RunId,
        folder: RunFolder,
        context: AgentContext,
        may_upload: asyncio.Event,
        on_change: Callable[[], None],
    ) -> None:
        self.supervisor = SupervisorHandle(folder, context.io)
        self.grant = Grant()
        self.fencing = Fencing(spec.name)
        self.files = LocalFiles(spec.name, id, folder, context.link, context.io, context.files)
        self._host = spec.name
        self._agent = spec.agent
        self._id = id
        self._context = context
        self._may_upload = may_upload
        self._on_change = on_change
        self._log_fields = id._asdict() | {"host": spec.name}
        self._orders: set[Control] = set()
        self._extension: RunTerms | None = None
        self._reads_extensions = True
        self._preparing: asyncio.Task[Launch] | None = None
        self._was_launched_here = False  # This agent launched it, and did not adopt it.
        self._lease_since = -math.inf
        self._lease_renewed = asyncio.Event()
        self._ended = asyncio.Event()
        self._is_saved = asyncio.Event()  # It has ended, and the store has its files.
        self._is_uploading = False
        self._exit: RunExited | None = None
        self._may_suspend = False
        self._suspension = SuspendResult()

    @property
    def is_alive(self) -> bool:
        return not self._ended.is_set()

    @property
    def status(self) -> RunStatus:
        grant = self.grant
        return RunStatus(
            grant.gpus, self.is_alive, self._exit, grant.gpu_part, grant.devices, self._is_uploading
        )

    def send(self, order: Control) -> None:
        """Passes an order to the supervisor, once. It also calls off a launch that still waits."""
        if order not in self._orders:
            self._orders.add(order)
            self.supervisor.send(order)
            if self._preparing is not None:
                self._preparing.cancel()

    def extend_terms(self, run: AssignedRun) -> None:
        """Passes a longer minimum runtime or time limit to the supervisor, once."""
        limit = math.inf if run.extended_limit is None else seconds(run.extended_limit)
        terms = RunTerms(seconds(run.min_runtime), limit)
        if run.is_extended and self._reads_extensions and terms != self._extension:
            self._extension = terms
            self.supervisor.extend_terms(terms)

    def renew_lease(self, since: float) -> None:
        self._lease_since = max(self._lease_since, since)
        self.supervisor.renew_lease(self._lease_since)
        self._lease_renewed.set()

    def extend_contact(self, until: float) -> None:
        self.fencing.contact_until = max(self.fencing.contact_until, until)
        if self.fencing.fence:  # A supervisor of 0.1.0 has none, and could not read this message.
            self.supervisor.extend_contact(until)

    def adopt(self) -> bool:
        """Takes over from an earlier agent, unless that never launched the run. It blocks."""
        self.files.adopt()
        if (record := self.supervisor.adopt()) is None:
            self.files.discard()
            return False
        self._reads_extensions = record.out_of_memory is not None  # 0.1.0 does not record that.
        self.grant = Grant.load(self.supervisor.folder.grant, record.gpus)
        self._may_suspend = self.supervisor.folder.suspension.exists() or not record.ending
        self.fencing.adopt(Fence.load(self.supervisor.folder.fence))
        return True

    async def launch(self, run: AssignedRun) -> None:
        try:
            details = await self._prepare_unless_stopped(run)
            if details is None or self._orders:
                return await self.end_unlaunched()
            await self._prepare_host(details)
            await self._context.io.run(self._start, run, details)
        except CannotStart as refusal:
            return await self.end_unlaunched(Ending.EXITED, refusal.detail, refusal.code)
        except (Rejected, OSError) as error:
            logger.warning(
                "cannot launch job %d on %s: %s", run.job, self._host, error, extra=self._log_fields
            )
            detail = getattr(error, "strerror", None) or "the API did not give its command"
            return await self.end_unlaunched(Ending.LAUNCH_FAILED, detail)
        if self._extension:  # It and the orders came before there was a supervisor to send them to.
            self.supervisor.extend_terms(self._extension)
        for order in self._orders:
            self.supervisor.send(order)
        if run.lease_term:
            self.supervisor.renew_lease(self._lease_since)
        self._was_launched_here = True
        return await self.watch()

    async def end_unlaunched(
        self, ending: Ending = Ending.WITHDRAWN, detail: str = "", code: int | None = None
    ) -> None:
        self.supervisor.close()
        record = RunRecord(ending=ending, exit_code=code, detail=detail)
        await self._context.io.run(self.supervisor.record_unlaunched, record)
        await self.watch(record)

    async def watch(self, record: RunRecord | None = None) -> None:
        """Uploads output until the run ends, and sets its exit. With a `record`, it has ended."""
        context, folder = self._context, self.supervisor.folder
        uploader = LogUploader(
            self._host, self._id, folder, context.link, context.io, context.uploads
        )
        async with asyncio.TaskGroup() as tasks:
            uploading = tasks.create_task(self._upload_output(uploader))
            record = record or await self.supervisor.wait()
            if self.grant.cgroup:
                await self._context.io.run(remove_cgroup, self.grant.cgroup)
            if self._may_suspend:
                read = self.supervisor.folder.read_suspension
                self._suspension = await self._context.io.run(read)
            if has_files := await self.files.set_aside():
                tasks.create_task(self._save_files(uploader))
            else:
                self._is_saved.set()
            self._ended.set()
            if record.is_silent and not (has_files or self._may_count_as_lost(record)):
                uploading.cancel()
            else:
                self._on_change()  # Another run may be waiting for its GPUs.
                await asyncio.wait([uploading], timeout=OUTPUT_WAIT_SECONDS)
                if has_files and not uploading.done() and await self.files.must_save_before_exit():
                    await asyncio.wait([uploading], timeout=FILES_WAIT_SECONDS)
                self._is_uploading = not uploading.done()
            self._set_exit(record)
        if self._is_uploading:
            self._is_uploading = False
            self._on_change()

    def _set_exit(self, record: RunRecord) -> None:
        ending = Ending(record.ending or Ending.VANISHED)
        suspension, image = self._suspension, None
        if suspension.digest and ending is Ending.STOPPED:
            digest, kind = suspension.digest, suspension.host_kind
            image = SuspendedImage(self._id.run, digest, kind, suspension.size_mib)
        self._exit = RunExited(
            *self._id,
            self._host,
            ending,
            record.exit_code,
            "; ".join(filter(None, (record.detail, suspension.fault))),
            output_held_by=self._agent if self._is_uploading else "",
            out_of_memory=record.out_of_memory,
            stalled=record.stalled,
            was_restored=suspension.was_restored,
            image=image,
            used_timer=record.used_timer,
            wrote_nothing=record.wrote_nothing,
        )
        logger.debug(
            "job %d, run %d on %s: %s", *self._id, self._host, ending, extra=self._log_fields
        )
        self._on_change()

    def _may_count_as_lost(self, record: RunRecord) -> bool:
        """If so, the end of its output must be uploaded even if empty, or readers see a gap.

        That includes any failure, since the checks that follow one may find the host dead.
        """
        return not self._was_launched_here or Control.KILL in self._orders or record.exit_code != 0

    async def _upload_output(self, uploader: LogUploader) -> None:
        await self._may_upload.wait()
        await uploader.run(self._is_saved)

    async def _save_files(self, uploader: LogUploader) -> None:
        """A dump may have any file open, so a suspended run's caches are kept too."""
        await self._may_upload.wait()
        uploader.last_note = await self.files.save(with_caches=bool(self._suspension.digest))
        self._is_saved.set()

    async def _prepare_unless_stopped(self, run: AssignedRun) -> Launch | None:
        """Returns None if an order to stop comes first, as it may while the API is down."""
        if self._orders:
            return None
        self._preparing = preparing = asyncio.create_task(self._prepare(run))
        try:
            await asyncio.wait([preparing])
        finally:
            preparing.cancel()
        return None if preparing.cancelled() else preparing.result()

    async def _prepare(self, run: AssignedRun) -> Launch:
        """Fetches the job's command and files, and waits for a lease or a fence."""
        fetch = partial(retry, partial(self._context.link.launch_details, self._host, run.job))
        details = await retry(
            fetch, on=RunNotFound, pauses=islice(backoff(), LAUNCH_DETAILS_RETRIES)
        )
        if details.min_uid and self._context.accounts is not AccountMode.SHARED:
            await self._context.io.run(_require_ordinary_account, details)
        account = self._context.accounts.switch_for(details.user)
        await self.files.prepare(run, details, account)
        while run.lease_term:
            lease = Lease(seconds(run.lease_term), seconds(run.grace), self._lease_since)
            if boot_seconds() < lease.lapses_at:
                break
            self._lease_renewed.clear()
            await self._lease_renewed.wait()
        await self.fencing.fence_off_lost_runs(run, details, account)
        return self.files.moved_into_snapshot(details)

    async def _prepare_host(self, details: Launch) -> None:
        context = self._context
        if context.lingering:
            await context.lingering.enable(context.accounts.switch_for(details.user))
        if context.machine.cgroups:
            await context.io.run(context.machine.cgroups.restore)
        await limit_gpu_memory(self.grant)

    def _start(self, run: AssignedRun, details: Launch) -> None:
        """Hands the run to a supervisor. It blocks."""
        gpu_mask = sum(1 << gpu for gpu in run.gpus)
        record = RunRecord(tag=uuid.uuid4().hex, gpu_mask=gpu_mask, out_of_memory=False)
        folder, account = self.supervisor.folder, self._context.accounts.switch_for(details.user)
        request = request_for(run, details, self._host, folder, record.tag, account, self.grant)
        if run.lease_term:
            request = request._replace(lease_since=self._lease_since)
        request = request._replace(limits=apply_limits(self.grant, self._context.machine))
        request = self._context.suspending.add_to(request, run, details, self.grant)
        request = self.files.add_to(request)
        self._may_suspend = request.suspend is not None
        self.supervisor.launch(self._context.launcher, record, self.fencing.add_to(request))
        self.grant.save(folder.grant)
        if self.fencing.fence:
            self.fencing.fence.save(folder.fence)


def _require_ordinary_account(details: Launch) -> None:
    """The API checks this at sign-in, but a host may have system accounts that the API's lacks."""
    if is_system_account(details.user, details.min_uid):
        fault = (
            f"its owner's account is a system account on the host (min_uid is {details.min_uid})"
        )
        raise CannotStart(fault, fault)
