import logging
import random
from itertools import islice

import pytest

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.system.retry import backoff, jitter_source, retry


def failing(*errors):
    """An attempt that raises these in turn, and then succeeds."""
    left = list(errors)

    async def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


def test_pauses_double_up_to_the_longest():
    assert list(islice(backoff(1, 5, jitter=0), 5)) == [1, 2, 4, 5, 5]


def test_jitter_only_shortens_a_pause_and_follows_its_own_seed():
    def draw():
        jitter_source.seed(7)
        return list(islice(backoff(1, 1), 100))

    state = random.getstate()
    assert draw() == draw()
    assert 0.5 <= min(draw()) < max(draw()) <= 1
    assert random.getstate() == state


def test_pauses_end_at_the_timeout():
    assert list(backoff(timeout=0)) == []
    assert max(backoff(timeout=0.01), default=0) <= 2


async def test_an_outage_is_outlasted_and_each_cause_is_logged_once(caplog):
    attempt = failing(*map(Unavailable, ["down", "down", "full"]))
    assert await retry(attempt, logger=logging.getLogger("tenure")) == "done"
    assert caplog.messages == ["down (Retrying.)", "full (Retrying.)"]


async def test_another_error_is_not_retried():
    with pytest.raises(BadInput):
        await retry(failing(BadInput("no")))


async def test_the_error_after_the_last_pause_is_raised():
    with pytest.raises(KeyError, match="third"):
        await retry(
            failing(*map(KeyError, ["first", "second", "third"])), on=KeyError, pauses=[0, 0]
        )
