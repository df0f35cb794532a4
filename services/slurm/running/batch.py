"""A job's main process: runs its script, and routes the stop signal, as Slurm does."""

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

from tenure.schemas.errors import TenureError
from tenure.schemas.formats import NewerFormat
from tenure.schemas.http.jobs import JobView
from tenure.schemas.jobs import Outcome
from tenure.services.agent.supervisor import process_tree
from tenure.services.client.own_job import own_reference
from tenure.services.slurm.job_ids import client_for
from tenure.services.slurm.notation import format_timestamp, own_slurm_id
from tenure.services.slurm.plan import KILL_WAIT_SECONDS, PREFIX, STOP, BatchPlan
from tenure.services.slurm.running import variables
from tenure.services.slurm.running.allocator import StepAllocator
from tenure.services.slurm.running.stdio import appends, expand_filename, open_output, shell_code
from tenure.services.slurm.running.step_server import (
    DISMISS,
    Event,
    Requeued,
    SendSignal,
    StepEnded,
    StepServer,
)

SUBMITTER_SECONDS = 120  # for the srun that submitted the job to come, and again to leave
LAST_STEPS_SECONDS = 5
POLL_SECONDS = 0.1
ASK_AGAIN_SECONDS = 2  # whether a job that is being preempted has been cancelled too
SCRIPT = -1  # in place of a step's number

_DUE_TO = {
    Outcome.PREEMPTED: " DUE TO PREEMPTION",
    Outcome.TIMED_OUT: " DUE TO TIME LIMIT",
    Outcome.REQUEUED: " DUE TO JOB REQUEUE",
    Outcome.LOST: " DUE TO NODE FAILURE",
}


class Batch:
    def __init__(self, plan: BatchPlan) -> None:
        self._plan = plan
        self._variables = plan.variables | variables.of_job() | _from_the_cluster()
        self._events: queue.SimpleQueue[Event | Outcome | int] = queue.SimpleQueue()
        for number in (STOP, signal.SIGTERM, DISMISS):
            signal.signal(number, lambda number, _: self._events.put(number))
        ledger = StepAllocator(plan.notes.layout, os.environ["TENURE_HOSTS"].split(","))
        self._desk = StepServer(ledger, self._variables, self._events.put)
        self._shell: process_tree.Process | None = None
        self._awaited: list[process_tree.Process] = []
        self._errors = sys.stderr.fileno()
        self._code: int | None = None
        self._is_stopping = False
        self._is_term_owed = False  # A preemption sent the signal of --signal in its place.
        self._deadline = float("inf")

    def run_script(self, spool: Path) -> int:
        script = self._start(spool / "slurm_script")
        self._shell = process_tree.inspect(script.pid)

        def watch() -> None:
            self._events.put(StepEnded(SCRIPT, shell_code(script.wait())))

        threading.Thread(target=watch, daemon=True).start()
        while self._has_time() and (self._code is None or self._is_still_stopping()):
            self._attend()
        return self._finish()

    def serve_submitter(self) -> int:
        """The job lasts as long as its first step."""
        given_up = time.monotonic() + SUBMITTER_SECONDS
        while self._has_time() and not (self._is_stopping and not self._desk.is_busy):
            if not self._desk.steps_begun and time.monotonic() > given_up:
                print("The srun that submitted this job never came for it.", file=sys.stderr)
                return 1
            self._attend()
        return self._finish()

    def _start(self, path: Path) -> subprocess.Popen[bytes]:
        plan, notes = self._plan, self._plan.notes
        told = self._variables | variables.of_task(0, [0], 0, None)
        names = [
            expand_filename(pattern, told) for pattern in (notes.input, notes.output, notes.errors)
        ]
        output, self._errors = (open_output(name, appends("", told)) for name in names[1:])
        print(f"The script's output is in {Path(names[1]).absolute()}", flush=True)
        path.write_bytes(plan.script)
        path.chmod(0o700)
        # The interpreter is named here, for the spool may be on a disk that forbids programs.
        interpreter = os.fsdecode(plan.script[2:].partition(b"\n")[0]).strip().split(maxsplit=1)
        inherited = {name: v for name, v in os.environ.items() if not name.startswith(PREFIX)}
        return subprocess.Popen(
            [*interpreter, path, *plan.arguments],
            env=inherited | told | {"ENVIRONMENT": "BATCH"},
            stdin=os.open(names[0], os.O_RDONLY),
            stdout=output,
            stderr=self._errors,
            start_new_session=True,
        )

    def _attend(self) -> None:
        is_watching = self._is_stopping or not self._plan.script
        with suppress(queue.Empty):
            match self._events.get(timeout=POLL_SECONDS if is_watching else None):
                case SendSignal() as asked:
                    self._pass_on(asked)
                case StepEnded(step, code) if step == (SCRIPT if self._plan.script else 0):
                    self._code = code
                    if step != SCRIPT:
                        self._end_within(SUBMITTER_SECONDS)
                case int(number) if number == DISMISS:
                    self._end_within(0 if self._code is not None else LAST_STEPS_SECONDS)
                case Requeued() | Outcome.CANCELLED if self._is_term_owed:
                    self._is_term_owed = False
                    self._end_within(KILL_WAIT_SECONDS)
                    self._stop_all(signal.SIGTERM)
                case int() if not self._is_stopping:
                    self._heed(_ask_about_this_job())

    def _heed(self, job: JobView | None) -> None:
        """The same signal says that the time limit is near, and that the run must stop."""
        notice, outcome = self._plan.notice, job.outcome if job else None
        if notice and outcome is None:
            return self._pass_on(SendSignal(notice.number, notice.to_shell, not notice.to_shell))
        self._is_stopping = True
        self._write_epitaph(outcome)
        if outcome not in (Outcome.PREEMPTED, None):
            self._end_within(KILL_WAIT_SECONDS)
            notice = None
        if notice:
            self._is_term_owed = True
            threading.Thread(target=self._watch_for_cancel, daemon=True).start()
        if notice and notice.to_shell:  # Its trap sees to the rest, and may start steps.
            return self._pass_on(SendSignal(notice.number, to_shell=True, to_steps=False))
        return self._stop_all(notice.number if notice else signal.SIGTERM)

    def _stop_all(self, number_for_steps: int) -> None:
        self._desk.close()
        self._desk.signal_steps(number_for_steps)
        if self._shell and self._shell.exists():
            (told,) = process_tree.send_stop_signal(
                [self._shell], signal.SIGTERM, shells_last=False
            )
            self._awaited += told

    def _watch_for_cancel(self) -> None:
        """A supervisor signals only once, so a second order to stop must be asked for."""
        while not (job := _ask_about_this_job()) or job.outcome is not Outcome.CANCELLED:
            time.sleep(ASK_AGAIN_SECONDS)
        self._events.put(job.outcome)

    def _pass_on(self, asked: SendSignal) -> None:
        if asked.to_steps:
            self._desk.signal_steps(asked.number)
        if asked.to_shell and self._shell and self._shell.exists():
            process_tree.send_signal([self._shell.pid], asked.number)

    def _write_epitaph(self, outcome: Outcome | None) -> None:
        job, host = own_slurm_id(), os.environ["TENURE_HOST"]
        cause = _DUE_TO.get(outcome, "") if outcome else ""
        line = f"*** JOB {job} ON {host} CANCELLED AT {format_timestamp(time.time())}{cause} ***"
        with suppress(OSError):
            os.write(self._errors, f"slurmstepd: error: {line}\n".encode())

    def _is_still_stopping(self) -> bool:
        """A shell dies of the signal at once, while what it ran may be saving a checkpoint."""
        is_left = self._desk.is_busy or any(each.exists() for each in self._awaited)
        return self._is_stopping and is_left

    def _end_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _finish(self) -> int:
        """Steps that are left have tasks on other hosts, which only their srun can reach."""
        self._desk.close()
        self._desk.signal_steps(signal.SIGKILL)
        deadline = time.monotonic() + LAST_STEPS_SECONDS
        while self._desk.is_busy and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return 128 + signal.SIGKILL if self._code is None else self._code


def _ask_about_this_job() -> JobView | None:
    reference = own_reference() or ""
    with suppress(TenureError):
        return client_for(reference).job(reference)
    return None


def _from_the_cluster() -> dict[str, str]:
    """These may have changed while the job waited."""
    if (job := _ask_about_this_job()) is None or job.started is None:
        return {}
    end = {"SLURM_JOB_END_TIME": str(int(job.started + job.time_limit))} if job.time_limit else {}
    return {"SLURM_JOB_PARTITION": job.pool, "SLURM_JOB_START_TIME": str(int(job.started))} | end


def main() -> int:
    try:
        plan = BatchPlan.from_variables(os.environ)
    except NewerFormat as fault:
        print(f"The script cannot start on this host: {fault}", file=sys.stderr)
        return 1
    warned_by = signal.Signals(plan.notice.number if plan.notice else signal.SIGTERM)
    os.environ["TENURE_STOP_SIGNAL"] = warned_by.name.removeprefix("SIG")
    batch = Batch(plan)
    if not plan.script:
        return batch.serve_submitter()
    try:
        with tempfile.TemporaryDirectory(prefix="tenure-slurm-") as spool:
            return batch.run_script(Path(spool))
    except OSError as error:
        print(f"The script cannot start: {error.filename}: {error.strerror}.", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
