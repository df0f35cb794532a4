"""The pure parts: who is idle, which GPU is busy outside a run, and what a sample says."""

import pytest

from tenure.projections.accounting.utilization import totals_of
from tenure.schemas.assignment import AssignedRun
from tenure.schemas.config.health import Usage
from tenure.schemas.http.reports import Scope
from tenure.schemas.usage import RunUsage
from tenure.services.agent.linux.process_stats import ProcessUsage
from tenure.services.agent.usage.meter import BusyGpuDetector, IdleDetector, RunMeter
from tenure.services.agent.usage.probe import GpuReading
from tests.support.agent.machines import GIB, TRAINING, UNUSED

SETTINGS = Usage(idle_after=20, idle_percent=2)
RUN = AssignedRun(7, 1, (1, 2), ("h-1",), 0, 0)
LOADS = {"_": (0, 2), "W": (0, 3), "?": (0, None), " ": ()}
READINGS = {
    "_": UNUSED,
    "d": GpuReading(12, GIB),  # a display server
    "L": GpuReading(60, 0),
    "M": GpuReading(None, 5 * GIB),
    "?": GpuReading(),
    "h": TRAINING,  # held by a run
}


@pytest.mark.parametrize(
    ("believed", "samples", "expected"),
    [
        (False, "____W___", "..II...I"),
        (False, "__W__W__", "........"),
        (False, "__?___??", ".....I.."),
        (False, "    ", "...."),
        (True, "_W_", "I.."),
    ],
    ids=["idle and back", "works at times", "unknown", "no GPUs", "restarted"],
)
def test_idleness(believed, samples, expected):
    idleness, found = IdleDetector(believed), ""
    for number, sample in enumerate(samples):
        idleness.observe(10 * number, LOADS[sample], SETTINGS)
        found += "I" if idleness.idle else "."
    assert found == expected


@pytest.mark.parametrize(
    ("believed", "samples", "expected"),
    [
        ((), "LL_L__", ".BBBB."),
        ((), "MM??dd", ".BBBB."),
        ((), "ddddL_L", "......."),
        ((), "hhLhLLh", ".....B."),
        ((0,), "?L__", "BBB."),
    ],
    ids=["load", "memory", "small or brief", "held", "restarted"],
)
def test_gpus_busy_outside_any_run(believed, samples, expected):
    detector, found = BusyGpuDetector(believed), ""
    for sample in samples:
        detector.observe([READINGS[sample], UNUSED], held={0} if sample == "h" else set())
        found += {(0,): "B", (): "."}[detector.gpus]
    assert found == expected


def test_a_report_of_busy_gpus_stays_the_same_while_their_load_moves():
    detector = BusyGpuDetector()
    for load in (50, 60, 70):
        detector.observe([GpuReading(load, 0), GpuReading(0, 3 * GIB)], held=())
    assert (detector.gpus, detector.detail) == ((0, 1), "up to 60% load and 3,072 MiB")


def test_a_sample_is_of_the_runs_own_gpus_since_the_last():
    meter, gpus = (
        RunMeter(RUN, 100, is_adopted=False),
        [TRAINING, GpuReading(50, 9), GpuReading(1, 7)],
    )
    sample = meter.sample(130, gpus, ProcessUsage(20, 5), SETTINGS)
    assert sample == RunUsage(7, 1, 30, (50, 1), 1, 9, 20, 5)
    assert meter.sample(140, [], None, SETTINGS) == RunUsage(7, 1, 10, (None, None))


@pytest.mark.parametrize(("is_adopted", "first"), [(False, 900), (True, 0)])
def test_cpu_time_counts_once_through_a_restart_and_a_missed_child(is_adopted, first):
    meter = RunMeter(RUN, 0, is_adopted)
    samples = [meter.sample(0, [], ProcessUsage(t, 0), SETTINGS) for t in (900, 950, 100, 990)]
    assert [sample.cpu_time for sample in samples] == [first, 50, 0, 40]


def test_a_share_counts_in_proportion():
    totals = totals_of(RunUsage(7, 1, 8000, (80, 0, None), 1, gpu_part=250))
    assert (totals.held, totals.measured, totals.idle) == (6000, 4000, 2000)
    assert totals.view(Scope.JOB, "7").mean_load == 0.4
