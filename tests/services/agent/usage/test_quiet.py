"""What a host reports of the signs of a hang."""

from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun
from tenure.schemas.quiet import Quiet, Stall
from tenure.schemas.units import HOUR, MINUTE, WHOLE
from tenure.services.agent.supervisor.hangs.progress import Silence
from tenure.services.agent.usage.quiet import QuietDetector

GANG = AssignedRun(1, 1, (4, 5), ("h-1", "h-2"), 0, 0)
STALLED = Silence(stall_timeout=600)


def after_samples(run, *samples):
    """Each sample is a minute, and the GPUs that have no load then."""
    detector = QuietDetector(run, 0)
    for minute, unloaded in samples:
        detector.observe_gpus(minute * MINUTE, unloaded, 30 * MINUTE)
    return detector.quiet


def test_a_gpu_is_idle_once_it_has_had_no_load_for_long_enough():
    assert after_samples(GANG, (0, [5]), (29, [5])) == Quiet()
    assert after_samples(GANG, (0, [5]), (20, []), (21, [5]), (40, [5])) == Quiet()
    assert after_samples(GANG, (0, [5]), (30, [4, 5])) == Quiet(idle_gpus=(5,))
    assert after_samples(GANG, (0, [5]), (30, [5]), (31, [])) == Quiet()


def test_a_host_rests_from_before_its_gpus_are_idle_until_after():
    pause = (0, [4, 5]), (15, [4, 5]), (30, [4, 5]), (31, []), (46, [])
    resting = Quiet(is_resting=True)
    seen = [after_samples(GANG, *pause[:count]) for count in range(1, 6)]
    assert seen == [Quiet(), resting, replace(resting, idle_gpus=(4, 5)), resting, Quiet()]


def test_a_run_with_one_gpu_or_with_parts_has_none_to_compare():
    for run in (replace(GANG, gpus=(5,), hosts=("h-1",)), replace(GANG, gpu_part=WHOLE // 2)):
        assert after_samples(run, (0, [5]), (60, [5])) == Quiet()


def test_a_restart_of_the_agent_lifts_no_warning():
    known = Quiet(silent_for=HOUR, longest_pause=MINUTE, idle_gpus=(5,))
    assert after_samples(replace(GANG, quiet=known), (0, [5])) == known


def test_a_stall_is_confirmed_once_all_hosts_have_it_and_a_rank_that_finishes_is_progress():
    detector = QuietDetector(GANG, 0)

    def stall(minute, silence, **gang):
        detector.observe_progress(minute * MINUTE, replace(GANG, **gang), silence)
        return detector.quiet.stall

    assert stall(10, STALLED, stalled_on=("h-1",)) is Stall.SUSPECTED
    assert stall(11, STALLED, stalled_on=GANG.hosts) is Stall.CONFIRMED
    assert stall(12, Silence(), stalled_on=GANG.hosts) is Stall.NONE
    assert stall(30, STALLED, stalled_on=("h-1",), left=("h-2",)) is Stall.NONE
    assert stall(39, STALLED, left=("h-2",)) is Stall.NONE
    assert stall(40, STALLED, stalled_on=("h-1",), left=("h-2",)) is Stall.CONFIRMED
