"""A Slurm job's main process: runs its script, and routes the stop signal as Slurm does."""

import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.errors import TenureError
from tenure.schemas.formats import NewerFormat
from tenure.schemas.http.jobs import JobView
from tenure.schemas.jobs import Outcome
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.containers import Invocation
from tenure.services.agent.supervisor.linux import shell_exit_code
from tenure.services.client.own_job import own_reference
from tenure.services.slurm.components import own_components
from tenure.services.slurm.file_patterns import expand_path
from tenure.services.slurm.job_ids import client_for
from tenure.services.slurm.job_variables import of_current_terms, with_grant
from tenure.services.slurm.nextflow import NextflowTask
from tenure.services.slurm.notation import format_time, own_slurm_id
from tenure.services.slurm.plan import KILL_WAIT_SECONDS, PREFIX, STOP, BatchPlan
from tenure.services.slurm.running import variables
from tenure.services.slurm.running.allocator import StepAllocator
from tenure.services.slurm.running.container import Container
from tenure.services.slurm.running.last_lines import print_last_lines, sizes_of
from tenure.services.slurm.running.remote_task import WAKE_SECONDS
from tenure.services.slurm.running.stdio import appends, open_output
from tenure.services.slurm.running.step_log import StepLog
from tenure.services.slurm.running.step_server import (
    SUBMITTER_DONE,
    Event,
    Requeued,
    SendSignal,
    StepEnded,
    StepServer,
)
from tenure.services.slurm.step_records import Use, wait_and_measure

SUBMITTER_SECONDS = 120  # for the submitting srun to start its step, and later to finish
LAST_STEPS_SECONDS = 5
POLL_SECONDS = 0.1
CANCEL_POLL_SECONDS = 2
SCRIPT = -1  # stands for the script where a step's number is expected

_DUE_TO = {
    Outcome.PREEMPTED: " DUE TO PREEMPTION",
    Outcome.TIMED_OUT: " DUE TO TIME LIMIT",
    Outcome.REQUEUED: " DUE TO JOB REQUEUE",
    Outcome.LOST: " DUE TO NODE FAILURE",
}


class BatchJob:
    def __init__(self, plan: BatchPlan) -> None:
        self._plan = plan
        job = _fetch_own_job()
        components = own_components(plan.notes, job)
        known = plan.variables | variables.of_job() | of_current_terms(job)
        self._variables = with_grant(known, components)
        self._events: queue.SimpleQueue[Event | Outcome | int] = queue.SimpleQueue()
        for number in (STOP, signal.SIGTERM, SUBMITTER_DONE):
            signal.signal(number, lambda number, _: self._events.put(number))
        for_steps = None if plan.script else plan.container
        allocator, self._log = StepAllocator(components), StepLog(components)
        self._use: Use | None = None
        self._server = StepServer(
            allocator, self._log, self._variables, self._events.put, for_steps
        )
        self._child: process_tree.Process | None = None
        self._container: Container | None = None
        self._nextflow: NextflowTask | None = None
        self._signalled: list[process_tree.Process] = []
        self._errors = sys.stderr.fileno()
        self._sizes_at_start: dict[Path, int] = {}
        self._code: int | None = None
        self._is_stopping = False
        self._is_term_owed = False  # A preemption sent the signal of --signal instead of SIGTERM.
        self._deadline = float("inf")

    def run_script(self, spool: Path) -> int:
        if self._plan.is_nextflow_task:
            self._nextflow = NextflowTask(self._plan.script)
            if os.environ["TENURE_RUN"] != "1" and (code := self._nextflow.resume()) is not None:
                return code
        if self._plan.notes.is_batch:
            self._log.begin_script()
        script = self._start(spool / "slurm_script")
        self._child = process_tree.inspect(script.pid)

        def watch() -> None:
            code, self._use = wait_and_measure(script)
            self._events.put(StepEnded(SCRIPT, shell_exit_code(code)))

        threading.Thread(target=watch, daemon=True).start()
        while self._has_time() and (self._code is None or self._is_still_stopping()):
            self._handle_event()
        if (code := self._finish()) or self._is_stopping:
            print_last_lines(self._sizes_at_start)
        return code

    def serve_submitter(self) -> int:
        """A job that `srun` submitted has no script, and lasts as long as its first step."""
        deadline = time.monotonic() + SUBMITTER_SECONDS
        while self._has_time() and not (self._is_stopping and not self._server.is_busy):
            if not self._server.steps_begun and time.monotonic() > deadline:
                print("The srun that submitted this job never started its step.", file=sys.stderr)
                return 1
            self._handle_event()
        return self._finish()

    def _start(self, path: Path) -> subprocess.Popen[bytes]:
        plan, notes = self._plan, self._plan.notes
        own = self._variables | variables.of_task(0, [0], 0, None)
        names = [expand_path(pattern, own) for pattern in (notes.input, notes.output, notes.errors)]
        output, self._errors = (open_output(name, appends("", own)) for name in names[1:])
        print(f"The script's output is in {Path(names[1]).absolute()}", flush=True)
        self._sizes_at_start = sizes_of(names[1:])
        path.write_bytes(plan.script)
        path.chmod(0o700)
        # We start the interpreter ourselves, because the spool's disk may be mounted `noexec`.
        interpreter = os.fsdecode(plan.script[2:].partition(b"\n")[0]).strip().split(maxsplit=1)
        inherited = {name: v for name, v in os.environ.items() if not name.startswith(PREFIX)}
        env = inherited | own | {"ENVIRONMENT": "BATCH"}
        command = Invocation([*interpreter, str(path), *plan.arguments], env)
        if plan.container:
            options = replace(plan.container, mounts=(*plan.container.mounts, f"{path}:{path}:ro"))
            self._container = Container(options, env, self._errors)
            command = self._container.invocation(0, command)
        return subprocess.Popen(
            command.argv,
            env=command.environment,
            stdin=os.open(names[0], os.O_RDONLY),
            stdout=output,
            stderr=self._errors,
            start_new_session=True,
        )

    def _shell(self) -> process_tree.Process | None:
        """The script's own process, while it lives."""
        if not (self._child and self._child.exists()):
            return None
        return (self._container and self._container.find(0)) or self._child

    def _handle_event(self) -> None:
        is_watching = self._is_stopping or not self._plan.script
        with suppress(queue.Empty):
            match self._events.get(timeout=POLL_SECONDS if is_watching else WAKE_SECONDS):
                case SendSignal() as message:
                    self._forward(message)
                case StepEnded(step, code) if step == (SCRIPT if self._plan.script else 0):
                    self._code = code
                    if step != SCRIPT:
                        self._end_within(SUBMITTER_SECONDS)
                case int(number) if number == SUBMITTER_DONE:
                    self._end_within(0 if self._code is not None else LAST_STEPS_SECONDS)
                case Requeued() | Outcome.CANCELLED if self._is_term_owed:
                    self._is_term_owed = False
                    self._end_within(KILL_WAIT_SECONDS)
                    self._stop_all(signal.SIGTERM)
                case int() if not self._is_stopping:
                    self._on_stop_signal(_fetch_own_job())

    def _on_stop_signal(self, job: JobView | None) -> None:
        """One signal both warns of the time limit and stops the run. The outcome says which."""
        notice, outcome = self._plan.notice, job.outcome if job else None
        if self._nextflow:  # It gets no warning, so an outcome that is unknown is a host's failure.
            if outcome not in (Outcome.CANCELLED, Outcome.TIMED_OUT):
                self._nextflow.hold_back_exit_code()
        elif notice and outcome is None:
            return self._forward(SendSignal(notice.number, notice.to_shell, not notice.to_shell))
        self._is_stopping = True
        self._print_cancellation(outcome)
        if outcome not in (Outcome.PREEMPTED, None):
            self._end_within(KILL_WAIT_SECONDS)
            notice = notice if self._nextflow else None  # Pipelines know a timeout by its code.
        if notice:
            self._is_term_owed = True
            threading.Thread(target=self._watch_for_cancel, daemon=True).start()
        if notice and notice.to_shell:  # Its trap does the rest, and may start steps.
            return self._forward(SendSignal(notice.number, to_shell=True, to_steps=False))
        return self._stop_all(notice.number if notice else signal.SIGTERM)

    def _stop_all(self, number_for_steps: int) -> None:
        self._server.close()
        self._server.signal_steps(number_for_steps)
        if shell := self._shell():
            (signalled,) = process_tree.send_stop_signal([shell], signal.SIGTERM)
            self._signalled += signalled

    def _watch_for_cancel(self) -> None:
        """A supervisor signals only once, so we poll for a cancel that follows a preemption."""
        while not (job := _fetch_own_job()) or job.outcome is not Outcome.CANCELLED:
            time.sleep(CANCEL_POLL_SECONDS)
        self._events.put(job.outcome)

    def _forward(self, message: SendSignal) -> None:
        if message.to_steps:
            self._server.signal_steps(message.number)
        if message.to_shell and (shell := self._shell()):
            process_tree.send_signal([shell.pid], message.number)

    def _print_cancellation(self, outcome: Outcome | None) -> None:
        job, host = own_slurm_id(), os.environ["TENURE_HOST"]
        cause = _DUE_TO.get(outcome, "") if outcome else ""
        self.print_error(
            f"*** JOB {job} ON {host} CANCELLED AT {format_time(time.time())}{cause} ***"
        )

    def print_error(self, line: str) -> None:
        with suppress(OSError):
            os.write(self._errors, os.fsencode(f"slurmstepd: error: {line}\n"))

    def _is_still_stopping(self) -> bool:
        """A shell dies of the signal at once, while what it ran may be saving a checkpoint."""
        is_left = self._server.is_busy or any(each.exists() for each in self._signalled)
        return self._is_stopping and is_left

    def _end_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _finish(self) -> int:
        """Steps that are left may have tasks on other hosts, so each srun must kill its own."""
        self._server.close()
        self._server.signal_steps(signal.SIGKILL)
        deadline = time.monotonic() + LAST_STEPS_SECONDS
        while self._server.is_busy and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        if self._use and self._code is not None and self._plan.notes.is_batch:
            self._log.end_script(self._code, self._use)
        if self._container:
            self._container.close()
        return 128 + signal.SIGKILL if self._code is None else self._code


def _fetch_own_job() -> JobView | None:
    reference = own_reference() or ""
    with suppress(TenureError):
        return client_for(reference).job(reference)
    return None


def main() -> int:
    try:
        plan = BatchPlan.from_variables(os.environ)
    except NewerFormat as error:
        print(f"The script cannot start on this host: {error}", file=sys.stderr)
        return 1
    warned_by = signal.Signals(plan.notice.number if plan.notice else signal.SIGTERM)
    os.environ["TENURE_STOP_SIGNAL"] = warned_by.name.removeprefix("SIG")
    batch = BatchJob(plan)
    if not plan.script:
        return batch.serve_submitter()
    try:
        with tempfile.TemporaryDirectory(prefix="tenure-slurm-") as spool:
            return batch.run_script(Path(spool))
    except OSError as error:
        print(f"The script cannot start: {error.filename}: {error.strerror}.", file=sys.stderr)
        return 1
    except TenureError as error:
        batch.print_error(f"the script cannot start: {error}")
        return 1


if __name__ == "__main__":
    sys.exit(main())
