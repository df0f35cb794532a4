import random
import time

import pytest

from tenure.schemas.host_lists import expand_hosts
from tenure.services.slurm.file_patterns import expand_path
from tenure.services.slurm.notation import (
    compress_hosts,
    format_elapsed,
    format_time,
    parse_time,
    parse_time_limit,
)
from tenure.services.slurm.options import split_export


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


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("16:00", "2026-07-10T16:00:00"),
        ("8:15 am", "2026-07-11T08:15:00"),
        ("midnight", "2026-07-11T00:00:00"),
        ("teatime", "2026-07-10T16:00:00"),
        ("tomorrow", "2026-07-11T00:00:00"),
        ("0331", "2027-03-31T00:00:00"),
        ("now+1hour", "2026-07-10T13:00:00"),
    ],
)
def test_a_time_to_begin_is_the_next_such_one(text, meant):
    noon = time.mktime((2026, 7, 10, 12, 0, 0, 0, 0, -1))
    assert format_time(parse_time(text, noon, is_ahead=True)) == meant


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ('A="x,y",B=a b', ['A="x,y"', "B=a b"]),
        ("ALL,'B=1,2',", ["ALL", "B=1,2"]),
        ("B=[1,2]", ["B=[1", "2]"]),
        ("A=it's,B=2", ["A=it's,B=2"]),
    ],
)
def test_exports_are_split_as_slurm_splits_them(text, items):
    assert split_export(text) == items


def test_each_pattern_in_a_files_name():
    told = {"JOB_ID": 18, "ARRAY_JOB_ID": 9, "ARRAY_TASK_ID": 27, "RESTART_COUNT": 2, "STEP_ID": 3}
    told = {f"SLURM_{name}": str(value) for name, value in told.items()}
    assert expand_path("%A %3a %b %r %3J %2s %99j", told) == "9 027 7 2 018.3 03 0000000018"
    assert expand_path(r"a\%j\\", told) == "a%j\\"


def test_a_files_pattern_is_filled_once():
    told = {"SLURM_JOB_ID": "18", "SLURM_JOB_NAME": "%j"}
    assert expand_path("%4j-%x-%s-%a-%A-%J-%%-%z", told) == "0018-%j-batch-4294967294-18-18-%-%z"
