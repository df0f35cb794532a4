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

FINDINGS = {".": WELL, "x": CheckResult(Condition.DEGRADED), "D": CheckResult(Condition.DEAD)}
SIGNS = {finding: sign for sign, finding in FINDINGS.items()} | {None: "?"}


def settled_after_each(looks):
    verdict = Debouncer()
    return "".join(verdict.add(FINDINGS[look]) or SIGNS[verdict.settled] for look in looks)


@pytest.mark.parametrize(
    ("looks", "settled"),
    [
        ("...xx...", "??..xxx."),
        ("...x.x.D.x.", "??........."),
        ("x.x.x.x.", "?????..."),
        ("xx..x..x...", "?xxxxxxxxx."),
        ("xDDxxx", "?xDDDx"),
        ("DD.x...", "?DDDxx."),
    ],
)
def test_two_failures_make_a_host_sick_and_three_passes_make_it_well(looks, settled):
    assert settled_after_each(looks) == settled


def test_any_check_settles_and_is_sick_only_after_two_failures_in_a_row():
    for looks in map("".join, product(FINDINGS, repeat=RESULTS_TO_SETTLE)):
        settled = settled_after_each(looks)
        assert settled[-1] != "?"
        assert bool(settled.strip("?.")) == ("xx" in looks.replace("D", "x"))


def test_only_doubt_hurries_the_next_look():
    verdict = Debouncer()
    pauses = [verdict.add(FINDINGS[look]) or verdict.pause(30_000) for look in "...xx."]
    assert pauses == [1000, 1000, 30_000, 5000, 30_000, 30_000]


def test_the_worst_finding_speaks_first():
    fan, bus = CheckResult(Condition.DEGRADED, "fan"), CheckResult(Condition.DEAD, "bus")
    assert worst([fan, WELL, bus, fan]) == CheckResult(Condition.DEAD, "bus; fan")
    assert worst([]) == WELL
