import random
import time

import pytest

from tenure.services.slurm.file_patterns import expand_path
from tenure.services.slurm.notation import (
    compress_hosts,
    expand_hosts,
    format_elapsed,
    format_time,
    parse_time,
    parse_time_limit,
)


def test_a_list_of_hosts_keeps_its_names_and_their_order():
    chance = random.Random(1)
    for _ in range(300):
        numbers = [str(chance.randrange(7, 13)).zfill(chance.choice((1, 2, 3))) for _ in range(9)]
        hosts = [chance.choice(("a", "a", "b-")) + number for number in [*numbers, ""]]
        assert expand_hosts(compress_hosts(hosts)) == hosts


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("90", "01:30:00"),
        ("5:30", "00:05:30"),
        ("36:00:00", "1-12:00:00"),
        ("2-3", "2-03:00:00"),
        ("2-3:04", "2-03:04:00"),
    ],
)
def test_each_form_of_a_time_limit(text, written):
    assert format_elapsed(parse_time_limit(text)) == written


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2025-03-31T14:00", "2025-03-31T14:00:00"),
        ("03/31/25", "2025-03-31T00:00:00"),
        ("0331", "2026-03-31T00:00:00"),
        ("08:15", "2026-07-10T08:15:00"),
        ("now-2days", "2026-07-08T12:00:00"),
        ("now-60", "2026-07-10T11:59:00"),
        ("yesterday", "2026-07-09T00:00:00"),
    ],
)
def test_each_form_of_a_timestamp(text, meant):
    assert format_time(parse_time(text, time.mktime((2026, 7, 10, 12, 0, 0, 0, 0, -1)))) == meant


def test_a_files_pattern_is_filled_once():
    told = {"SLURM_JOB_ID": "18", "SLURM_JOB_NAME": "%j"}
    assert expand_path("%4j-%x-%s-%a-%A-%J-%%-%z", told) == "0018-%j-batch-4294967294-18-18-%-%z"
