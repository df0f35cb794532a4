import os
from datetime import timedelta
from pathlib import Path

import pytest

from tenure import BadInput
from tenure.services.client.submission import prepare


@pytest.mark.parametrize("duration", [5400, 5400.0, "5400", "1h30m", timedelta(minutes=90)])
def test_a_duration_is_seconds_text_or_a_timedelta(duration):
    job = prepare(["true"], min_runtime=duration, time_limit=duration, grace=duration)
    assert (job.min_runtime, job.time_limit, job.grace) == (5400, 5400, 5400)


@pytest.mark.parametrize("duration", [-1, "soon", float("nan"), timedelta(seconds=-1), True])
def test_a_bad_duration_is_refused(duration):
    with pytest.raises(BadInput, match="not a duration"):
        prepare(["true"], min_runtime=duration)


@pytest.mark.parametrize("command", ["python train.py", [], Path("train.py")])
def test_a_command_is_a_list_of_words(command):
    with pytest.raises(BadInput, match="list of words"):
        prepare(command)


def test_paths_and_numbers_become_words():
    assert prepare([Path("./a/train"), "--seed", 3]).command == ("a/train", "--seed", "3")


def test_a_path_to_a_program_in_the_folder_stays_a_path():
    assert prepare([Path("./train"), Path("data")]).command == ("./train", "data")


def test_each_job_gets_a_key_of_its_own():
    assert len({prepare(["true"]).key for _ in range(100)}) == 100
    assert prepare(["true"], key="mine").key == "mine"


def test_each_job_has_its_own_copy_of_the_environment_as_it_then_was(monkeypatch):
    monkeypatch.setenv("SEED", "1")
    first = prepare(["true"])
    first.environment["SEED"] = "edited"
    second = prepare(["true"])
    monkeypatch.setenv("SEED", "2")
    assert [job.environment["SEED"] for job in (second, prepare(["true"]))] == ["1", "2"]


def test_the_token_is_never_part_of_the_environment(monkeypatch):
    monkeypatch.setenv("TENURE_TOKEN", "secret")
    monkeypatch.setenv("COLOUR", "blue")
    for job in (prepare(["true"]), prepare(["true"], environment=dict(os.environ))):
        assert job.environment["COLOUR"] == "blue"
        assert "TENURE_TOKEN" not in job.environment


def test_a_variable_that_is_not_utf8_is_left_out_with_a_warning(monkeypatch):
    monkeypatch.setitem(os.environb, b"LATIN", b"caf\xe9")
    with pytest.warns(UserWarning, match="LATIN"):
        assert "LATIN" not in prepare(["true"]).environment


def test_a_deleted_folder_is_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(BadInput, match="folder no longer exists"):
        prepare(["true"])


@pytest.mark.parametrize("argument", ["hosts", "priority"])
@pytest.mark.parametrize("value", ["8", 0.5, True])
def test_a_count_that_is_no_whole_number_is_refused_by_name(argument, value):
    with pytest.raises(BadInput, match=f"`{argument}`: {value!r} is not a whole number"):
        prepare(["true"], **{argument: value})


@pytest.mark.parametrize("value", ["8", -1, True, float("nan"), float("inf")])
def test_an_amount_is_a_number_from_zero_up(value):
    with pytest.raises(BadInput, match=f"`gpus`: {value!r} is not an amount"):
        prepare(["true"], gpus=value)


def test_a_list_may_be_one_item_and_an_array_its_indices():
    job = prepare(["true"], pools="big", after_ok=7, after_any=["8_1", 9], array=[0, 1, 2, 7])
    assert (job.pools, job.after_ok, job.after_any) == (("big",), ("7",), ("8_1", "9"))
    assert job.array == "0-2,7"


def test_another_librarys_integer_becomes_a_plain_one():
    class Eight:
        def __index__(self):
            return 8

    assert prepare(["true"], gpus=Eight()).gpus == 8
