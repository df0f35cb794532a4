"""Gathers the signs of a hang in this host's part of a run, for the scheduler to judge.

The supervisor times the run's progress, and the sampler reads its GPUs. This has no I/O and no
clock. `tenure.schemas.quiet` says what is reported.
"""

from collections.abc import Sequence

from tenure.schemas.assignment import AssignedRun
from tenure.schemas.quiet import Quiet, Stall
from tenure.schemas.units import SECOND, WHOLE, Millis
from tenure.services.agent.supervisor.hangs.progress import Silence


class QuietDetector:
    """It starts from the scheduler's view, so that a restart of the agent lifts no warning."""

    def __init__(self, run: AssignedRun, now: Millis) -> None:
        self._run = run
        self._stall = Stall.NONE
        self._silent_for, self._longest_pause = run.quiet.silent_for, run.quiet.longest_pause
        self._idle_gpus, self._is_resting = run.quiet.idle_gpus, run.quiet.is_resting
        self._no_load_since: dict[int, Millis] = {}
        self._rested_at = now if run.quiet.is_resting else None
        self._hosts_left, self._last_host_left_at = run.left, now

    @property
    def quiet(self) -> Quiet:
        silence = self._silent_for, self._longest_pause
        return Quiet(self._stall, *silence, self._idle_gpus, self._is_resting)

    def observe_progress(self, now: Millis, run: AssignedRun, silence: Silence) -> None:
        """`silence` must have been read after `run` was assigned, or it could confirm nothing."""
        is_gang = len(run.hosts) > 1
        if run.left != self._hosts_left:  # A rank that has just finished was making progress.
            self._hosts_left, self._last_host_left_at = run.left, now
        timeout = round(silence.stall_timeout * SECOND) if is_gang else 0
        if not timeout or (run.left and now < self._last_host_left_at + timeout):
            self._stall = Stall.NONE
        else:
            have_all_stalled = {*run.stalled_on, *run.left} >= set(run.hosts)
            self._stall = Stall.CONFIRMED if have_all_stalled else Stall.SUSPECTED
        pause = silence.longest_pause
        self._longest_pause = None if pause is None else round(pause * SECOND)
        # A host that never printed much matters only as a part of a gang.
        is_told = is_gang or pause is not None
        self._silent_for = round(silence.unusual_after * SECOND) if is_told else 0

    def observe_gpus(self, now: Millis, unloaded: Sequence[int], idle_after: Millis) -> None:
        """`unloaded` are those of the run's GPUs that are known to have no load in this sample.

        Hosts take their samples at different times. So a host rests from well before its GPUs are
        idle until well after, or a gang that pauses as a whole would seem to pause in part.
        """
        run = self._run
        if run.gpu_part < WHOLE or len(run.gpus) * len(run.hosts) < 2:
            return
        since = self._no_load_since = {gpu: self._no_load_since.get(gpu, now) for gpu in unloaded}
        self._idle_gpus = tuple(
            gpu for gpu in unloaded if gpu in self._idle_gpus or now - since[gpu] >= idle_after
        )
        margin = idle_after // 2
        if all(
            gpu in self._idle_gpus or (gpu in since and now - since[gpu] >= margin)
            for gpu in run.gpus
        ):
            self._rested_at = now
        self._is_resting = self._rested_at is not None and now - self._rested_at <= margin
