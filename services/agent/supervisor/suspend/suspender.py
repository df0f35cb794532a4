"""Starts a run that may be suspended, or restores it, and dumps it when it is preempted.

No failure here may leave the job worse off than the stop signal would have:

    no namespace can be made  the run starts as any other does
    a restore fails           the command starts afresh, in the same run
    a dump fails, or is late  the run goes on, and gets its stop signal and the whole grace

So a dumped run stays frozen until its image is safely stored, and only then is it killed.
"""

import os
import re
import select
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

from tenure.schemas.system.disk import has_room_for_output
from tenure.schemas.units import MiB, format_size
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.control import StopSchedule
from tenure.services.agent.supervisor.limits import memory_of
from tenure.services.agent.supervisor.linux import boot_seconds, leave_signals_to_main_thread
from tenure.services.agent.supervisor.main_process import ChildPipes
from tenure.services.agent.supervisor.run_folder import (
    RunFolder,
    RunRequest,
    SuspendPlan,
    SuspendResult,
    write_slot,
)
from tenure.services.agent.supervisor.scripts import IsCancelled
from tenure.services.agent.supervisor.start_errors import cause_of
from tenure.services.agent.supervisor.suspend import images, links
from tenure.services.agent.supervisor.suspend.criu import Criu
from tenure.services.agent.supervisor.suspend.errors import SuspendFailed
from tenure.services.agent.supervisor.suspend.gpus import GpuSteps
from tenure.services.agent.supervisor.suspend.namespace import Namespace
from tenure.services.agent.supervisor.suspend.shell_steps import ShellStep, ShellSteps

T = TypeVar("T")

UNDO_SECONDS = 10.0  # CRIU has this long to undo a dump that is called off, and is then killed.
START_SECONDS = 60.0
RELOAD_SECONDS = 120.0  # After a failed dump, the driver has this long to refill the run's GPUs.
MAX_FAULT_LENGTH = 300

NOT_DUMPED = "it could not be suspended, so it got its stop signal"
NOT_RESTORED = "it could not be restored, so it started afresh"
CALLED_OFF = "it was told to stop meanwhile"


class Suspender:
    """`pause` sleeps briefly, and keeps up with orders, output and exits. `note` adds to output."""

    def __init__(
        self,
        request: RunRequest,
        plan: SuspendPlan,
        stop: StopSchedule,
        poll: "select.poll",
        pause: Callable[[], None],
        note: Callable[[str], None],
    ) -> None:
        self.plan = plan
        self.has_image = False  # whether a verified image waits to be restored
        self.dumper: int | None = None  # CRIU's pid in a dump, until it has been reaped
        self._request = request
        self._stop = stop
        self._poll = poll
        self._pause = pause
        self._note = note
        self._folder = RunFolder(Path(request.run_folder))
        self._criu = Criu(plan, self._folder.criu, request.account)
        self._shell = ShellSteps(request, pause, note)
        self._gpus = GpuSteps(request, plan, pause)
        self._namespace: Namespace | None = None
        self._result = SuspendResult()
        self._note_result(self._result)  # This reserves the space to report a full disk in.

    @property
    def is_suspended(self) -> bool:
        return bool(self._result.digest)

    @property
    def helpers(self) -> tuple[int | None, ...]:
        """The pids of its own programs, whose writes are not the run's."""
        return self.dumper, self._gpus.step

    def fetch_image(self) -> None:
        """Copy and verify the image to restore, if any. An order to stop leaves it untouched."""
        plan, reserve = self.plan, self._request.min_free_disk_mib
        if not plan.restore_from:
            return
        source, private = Path(plan.restore_from), self._criu.image
        expected = plan.restore_digest, plan.restore_mib
        check = self._time_limit(plan.restore_seconds, lambda: self._stop.is_time_to_stop)
        try:
            with _explaining("its image cannot be copied to the host"):
                self._criu.prepare_restore()
                self._in_thread(
                    lambda stop: images.fetch(source, private, *expected, reserve, stop), check
                )
            self._shell.run(ShellStep.FETCH, check)
            self.has_image = True
        except SuspendFailed as failure:
            self._criu.clean_up()
            if not self._stop.is_time_to_stop:
                self.report(NOT_RESTORED, failure)

    def start(self, pipes: ChildPipes) -> Namespace | None:
        """Restore the ranks, or else start them. With None, the caller must start them.

        Raises OSError if the run is told to stop meanwhile.
        """
        if self.has_image:
            try:
                return self._restore(pipes)
            except SuspendFailed as failure:
                self._give_up_start(NOT_RESTORED, failure)
        self._criu.clean_up()
        if self.plan.dump_seconds:
            try:
                with _explaining("it has no namespace of its own"):
                    self._namespace = Namespace(self._request, self._poll)
                    self._namespace.start(pipes)
                    self._await_ranks(self._time_limit(START_SECONDS, self._is_unwanted))
            except SuspendFailed as failure:
                self._give_up_start("it cannot be suspended", failure)
        return self._namespace

    def dump(self) -> bool:
        """Returns whether the run is dumped and killed. If not, it is running as before."""
        if not (self._namespace and self.plan.dump_seconds):
            return False
        check = self._time_limit(self.plan.dump_seconds, self._is_unwanted)
        with self._room_for_gpu_memory():
            try:
                self._dump(self._namespace, check)
            except SuspendFailed as failure:
                self._undo_dump()
                if self._namespace.ranks:  # Otherwise it has finished, and needs no signal.
                    self.report(NOT_DUMPED, failure)
                    self._give_gpus_back(self._namespace)
            else:
                self._namespace.kill()
                # Kill CRIU now, or it would resume and delete the links that the image needs.
                process_tree.send_signal(filter(None, [self.dumper]), signal.SIGKILL)
                with suppress(SuspendFailed):  # The folder then stays on the host.
                    self._shell.run(ShellStep.REMOVE, check)
        self._criu.clean_up()
        return self.is_suspended

    def record_exits(self, exit_codes: Mapping[int, int]) -> None:
        self._shell.record_exits(exit_codes)
        self._gpus.record_exits(exit_codes)
        if self.dumper in exit_codes:
            self.dumper = None
        if self._namespace and self._namespace.init in exit_codes:
            self._namespace.init = None

    def report(self, outcome: str, failure: SuspendFailed) -> None:
        fault = f"{outcome}: {failure.cause}"
        self._note(f"{fault}.{failure.evidence and ' CRIU says:'}\n{failure.evidence}".strip())
        faults = "; ".join(filter(None, (self._result.fault, fault)))
        printable = re.sub(r'[^ -~]|["\\]', "?", faults)  # JSON's escapes would overflow the slot.
        self._note_result(self._result._replace(fault=printable[:MAX_FAULT_LENGTH]))

    def close(self) -> None:
        self._criu.clean_up()
        if self._namespace:
            self._namespace.close()

    def _restore(self, pipes: ChildPipes) -> Namespace:
        """A preemption does not call this off, since the image is spent once it has begun."""
        image, account = Path(self.plan.restore_from), self._request.account
        check = self._time_limit(self.plan.restore_seconds, self._is_unwanted)
        with _explaining("its image cannot be used"):
            manifest = images.Manifest.read(self._criu.image)
            self._in_thread(lambda _: images.claim(image), check)
        with self._room_for_gpu_memory():
            try:
                self._namespace = namespace = Namespace(self._request, self._poll)
                namespace.restore(pipes, manifest.namespace, self._criu.exec_restore)
                self._await_ranks(check)
                self._gpus.reload(namespace, check)
            except OSError as error:
                raise SuspendFailed(cause_of(error), self._criu.errors()) from error
            finally:
                self._in_thread(lambda _: links.remove(manifest.links, account), lambda: None)
        self._criu.clean_up()
        self._note_result(self._result._replace(was_restored=True))
        return namespace

    def _dump(self, namespace: Namespace, check: Callable[[], None]) -> None:
        plan, criu, reserve = self.plan, self._criu, self._request.min_free_disk_mib
        self._require_size(own := memory_of(namespace.processes()))
        while not namespace.is_ready_to_dump():
            check()
            self._pause()
        self._shell.park(namespace, check)
        self._gpus.unload(namespace, min(plan.max_image_mib - own, _available_memory_mib()), check)
        with _explaining("its image cannot be written in the agent's state folder"):
            criu.prepare_dump()
            self.dumper = namespace.fork_dumper(criu.exec_dump)
            while True:
                is_whole = criu.has_dumped
                self._pause()  # This takes the frozen run's last output and exits.
                check()
                if not has_room_for_output(criu.image, reserve):
                    raise SuspendFailed("the disk of the agent's state folder is nearly full")
                if self.dumper is None:
                    self._require_size(images.size_mib(criu.image))
                    raise SuspendFailed("CRIU failed", criu.errors())
                if is_whole:
                    break
            if not namespace.ranks:
                raise SuspendFailed("it has ended")
            os.chown(criu.image, 0, 0)  # The folder was the owner's during the dump.
            account = self._request.account
            made = self._in_thread(lambda _: links.find(criu.image, account), check)
            images.Manifest(namespace.state(), account, made).write(criu.image)
            self._require_size(size := images.size_mib(criu.image))
        self._shell.run(ShellStep.SAVE, check)
        with _explaining("its image cannot be written in the folder of images"):
            target = Path(plan.dump_to)
            digest = self._in_thread(lambda s: images.store(criu.image, target, reserve, s), check)
        if self.dumper is None:  # The run has thawed, so its image is out of date.
            raise SuspendFailed("CRIU was killed")
        result = self._result._replace(digest=digest, size_mib=size, host_kind=plan.host_kind)
        with _explaining("its digest cannot be recorded"):
            write_slot(self._folder.suspension, result._asdict(), durable=True)
        self._result = result

    def _require_size(self, size: MiB) -> None:
        if size > (most := self.plan.max_image_mib):
            raise SuspendFailed(f"its image would be larger than {format_size(most)} (max_image)")

    def _undo_dump(self) -> None:
        if self.dumper:
            self._criu.call_off_dump(self.dumper)
        kill_at = boot_seconds() + UNDO_SECONDS
        while self.dumper and boot_seconds() < min(kill_at, self._stop.kill_at):
            self._pause()
        if self.dumper and boot_seconds() >= kill_at:
            process_tree.send_signal([self.dumper], signal.SIGKILL)

    def _give_gpus_back(self, namespace: Namespace) -> None:
        """Until then, the run could not save on its stop signal."""
        check = self._time_limit(RELOAD_SECONDS, lambda: boot_seconds() >= self._stop.kill_at)
        try:
            self._gpus.reload(namespace, check)
        except SuspendFailed as failure:
            self.report("it may be unable to save", failure)

    def _await_ranks(self, check: Callable[[], None]) -> None:
        while self._namespace and not self._namespace.has_started():
            check()
            self._pause()

    def _give_up_start(self, outcome: str, failure: SuspendFailed) -> None:
        """It returns once the namespace is empty, so that a fresh start overlaps nothing."""
        if namespace := self._namespace:
            namespace.kill()
            while namespace.init:
                self._pause()
            namespace.close()
            self._namespace = None
        if self._is_unwanted():
            raise OSError(0, CALLED_OFF) from failure
        self.report(outcome, failure)

    def _is_unwanted(self) -> bool:
        return self._stop.is_time_to_stop and not self._stop.is_only_preempted

    def _time_limit(self, seconds: float, is_cancelled: IsCancelled) -> Callable[[], None]:
        """Returns a check, which raises once the time is up or the work is no longer wanted."""
        deadline = boot_seconds() + seconds

        def check() -> None:
            if is_cancelled():
                raise SuspendFailed(CALLED_OFF)
            if boot_seconds() >= deadline:
                raise SuspendFailed(f"it took longer than {seconds:g}s (see dump_time)")

        return check

    def _in_thread(self, work: Callable[[IsCancelled], T], check: Callable[[], None]) -> T:
        """A shared folder may hang, and the supervisor must not."""
        results: SimpleQueue[T | Exception] = SimpleQueue()
        cancelled = threading.Event()

        def run() -> None:
            leave_signals_to_main_thread()
            try:
                results.put(work(cancelled.is_set))
            except (OSError, SuspendFailed) as error:
                results.put(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            while results.empty():
                check()
                self._pause()
        finally:
            cancelled.set()
        if isinstance(result := results.get(), Exception):
            raise result
        return result

    @contextmanager
    def _room_for_gpu_memory(self) -> Iterator[None]:
        """A GPU's memory passes through the run's own, and must not get it killed for its limit."""
        limits = self._request.limits
        if extra := self.plan.gpu_memory_mib:
            limits.set_memory_allowance(extra)
        try:
            yield
        finally:
            if extra and not self.is_suspended:
                limits.set_memory_allowance(0)

    def _note_result(self, result: SuspendResult) -> None:
        self._result = result
        with suppress(OSError):  # The run goes on, and only its explanation is lost.
            write_slot(self._folder.suspension, result._asdict(), durable=False)


@contextmanager
def _explaining(problem: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SuspendFailed(f"{problem}: {cause_of(error)}") from error


def _available_memory_mib() -> MiB:
    found = re.search(r"MemAvailable:\s+(\d+) kB", Path("/proc/meminfo").read_text())
    return int(found[1]) // 1024 if found else 0
