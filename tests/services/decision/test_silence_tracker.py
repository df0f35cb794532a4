"""When silence is a host's fault, on a clock that the test holds."""

import pytest

from tenure.services.decision.failure_detector import LIMITS_FOR_MANY, SilenceTracker

LIMIT = 1000


def cluster(hosts, silent, now):
    """All were tracked from time 0, and all but the first `silent` have just been heard."""
    silence, names = SilenceTracker(), [f"h-{number}" for number in range(hosts)]
    silence.track(names, 0)
    for name in names[silent:]:
        silence.hear(name, now)
    return silence


def test_a_host_is_suspect_after_half_a_limit_and_lost_after_a_whole_one():
    silence = cluster(2, silent=1, now=LIMIT)
    assert silence.suspects(LIMIT // 2, LIMIT) == []
    assert silence.suspects(LIMIT, LIMIT) == ["h-0"]
    assert silence.lost(LIMIT, LIMIT) == []
    assert silence.lost(LIMIT + 1, LIMIT) == ["h-0"]


@pytest.mark.parametrize(
    ("hosts", "silent", "lost"), [(2, 2, 2), (3, 3, 0), (5, 3, 0), (6, 3, 3), (100, 51, 0)]
)
def test_many_at_once_that_are_also_most_point_to_the_network(hosts, silent, lost):
    assert len(cluster(hosts, silent, 2 * LIMIT).lost(2 * LIMIT, LIMIT)) == lost
    late = LIMITS_FOR_MANY * LIMIT + 1
    assert len(cluster(hosts, silent, late).lost(late, LIMIT)) == silent


def test_a_strangers_heartbeat_does_not_tip_the_count():
    silence = cluster(5, silent=3, now=2 * LIMIT)
    silence.hear("", 2 * LIMIT)
    assert silence.lost(2 * LIMIT, LIMIT) == []


@pytest.mark.parametrize("forget", [SilenceTracker.reset, lambda silence: silence.track([], 0)])
def test_a_host_that_is_reset_or_back_gets_a_whole_limit(forget):
    silence = cluster(1, silent=1, now=0)
    forget(silence)
    silence.track(["h-0"], 5 * LIMIT)
    assert silence.lost(6 * LIMIT, LIMIT) == []
    assert silence.lost(6 * LIMIT + 1, LIMIT) == ["h-0"]
