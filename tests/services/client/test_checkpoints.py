import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tenure import BadInput, CheckpointTimer
from tenure.services.client import checkpoints


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=lambda: 5000 + clock.now)
    monkeypatch.setattr(checkpoints, "time", clock)
    monkeypatch.setenv("TENURE_STOP_SIGNAL", "USR2")
    monkeypatch.delenv("TENURE_PROTECTED_UNTIL", raising=False)
    earlier = signal.getsignal(signal.SIGUSR2)
    yield clock
    signal.signal(signal.SIGUSR2, earlier)


def times_due(timer, clock, until, save_takes=0):
    times = []
    while clock.now < until:
        if timer.due():
            times.append(clock.now)
            clock.now += save_takes
        else:
            clock.now += 10
    return times


def test_the_interval_counts_from_the_end_of_the_last_save(clock):
    timer = CheckpointTimer("1m")
    assert times_due(timer, clock, 300, save_takes=40) == [60, 160, 260] and not timer.stopping


@pytest.mark.parametrize(("until", "times"), [("5200", [170]), ("5020", []), ("4000", [])])
def test_one_is_due_shortly_before_protection_ends(clock, monkeypatch, until, times):
    monkeypatch.setenv("TENURE_PROTECTED_UNTIL", until)
    assert times_due(CheckpointTimer(lead=30), clock, 600) == times


def test_the_jobs_stop_signal_makes_the_last_one_due_and_reaches_an_earlier_handler():
    heard = []
    signal.signal(signal.SIGUSR2, lambda number, _: heard.append(number))
    timer = CheckpointTimer()
    assert not timer.due()
    os.kill(os.getpid(), signal.SIGUSR2)
    assert not timer.stopping  # The checkpoint in hand may be a step behind.
    assert timer.due() and timer.stopping and heard == [signal.SIGUSR2]


def test_a_rank_that_had_no_signal_stops_with_one_that_had():
    wishes = []
    signalled = CheckpointTimer(agree=lambda wish: wishes.append(wish) or wish)
    os.kill(os.getpid(), signal.SIGUSR2)
    other = CheckpointTimer(agree=lambda wish: max(wish, *wishes))
    assert [(timer.due(), timer.stopping) for timer in (signalled, other)] == [(True, True)] * 2


def test_misuse_is_explained(monkeypatch):
    with pytest.raises(BadInput, match="every: 'hourly' is not a duration"):
        CheckpointTimer("hourly")
    with ThreadPoolExecutor() as thread, pytest.raises(BadInput, match="main thread"):
        thread.submit(CheckpointTimer).result()
    monkeypatch.setenv("TENURE_STOP_SIGNAL", "KILL")
    with pytest.raises(BadInput, match="cannot be caught"):
        CheckpointTimer()


def test_it_loads_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); from tenure import CheckpointTimer;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(loaded) - sys.stdlib_module_names == {"tenure"}
