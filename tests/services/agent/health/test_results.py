from itertools import product

import pytest

from tenure.schemas.hosts import Condition
from tenure.services.agent.health.results import (
    RESULTS_TO_SETTLE,
    WELL,
    CheckResult,
    Debouncer,
    worst,
)

RESULTS = {".": WELL, "x": CheckResult(Condition.DEGRADED), "D": CheckResult(Condition.DEAD)}
SIGNS = {result: sign for sign, result in RESULTS.items()} | {None: "?"}


def settled_after_each(results):
    debouncer = Debouncer()
    return "".join(debouncer.add(RESULTS[result]) or SIGNS[debouncer.settled] for result in results)


@pytest.mark.parametrize(
    ("results", "settled"),
    [
        ("...xx...", "??..xxx."),
        ("...x.x.D.x.", "??........."),
        ("x.x.x.x.", "?????..."),
        ("xx..x..x...", "?xxxxxxxxx."),
        ("xDDxxx", "?xDDDx"),
        ("DD.x...", "?DDDxx."),
    ],
)
def test_two_failures_make_a_host_sick_and_three_passes_make_it_well(results, settled):
    assert settled_after_each(results) == settled


def test_any_check_settles_and_is_sick_only_after_two_failures_in_a_row():
    for results in map("".join, product(RESULTS, repeat=RESULTS_TO_SETTLE)):
        settled = settled_after_each(results)
        assert settled[-1] != "?"
        assert bool(settled.strip("?.")) == ("xx" in results.replace("D", "x"))


def test_only_doubt_brings_the_next_check_forward():
    debouncer = Debouncer()
    pauses = [debouncer.add(RESULTS[result]) or debouncer.pause(30_000) for result in "...xx."]
    assert pauses == [1000, 1000, 30_000, 5000, 30_000, 30_000]


def test_the_worst_result_comes_first():
    fan, bus = CheckResult(Condition.DEGRADED, "fan"), CheckResult(Condition.DEAD, "bus")
    assert worst([fan, WELL, bus, fan]) == CheckResult(Condition.DEAD, "bus; fan")
    assert worst([]) == WELL
