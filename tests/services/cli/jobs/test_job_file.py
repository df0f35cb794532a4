from argparse import ArgumentParser

import pytest

from tenure import BadInput
from tenure.services.cli.commands.jobs import submit

JOB = """
command = ["sh", "train.sh", 3]
gpus = 0.5
time-limit = "2h"
min_runtime = 60
label = ["rack=r1", "ssd"]
pools = "big,small"
array = [1, 5]
hold = true
no-requeue = true

[environment]
SEED = 7
"""


def submission(tmp_path, text, *words, encoding="utf-8"):
    (tmp_path / "job.toml").write_text(text, encoding)
    submit.add_submission_flags(parser := ArgumentParser())
    return submit.submission_from(parser.parse_args([f"--file={tmp_path}/job.toml", *words]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_flags_a_command_and_more_variables(tmp_path, encoding):
    job = submission(tmp_path, JOB.replace("\n", "\r\n"), encoding=encoding)
    assert (job.command, job.gpus, job.array) == (("sh", "train.sh", "3"), 0.5, "1,5")
    assert (job.time_limit, job.min_runtime, job.hold, job.requeue) == (7200, 60, True, False)
    assert (job.labels, job.pools) == (("rack=r1", "ssd"), ("big", "small"))
    assert job.environment["SEED"] == "7" and "PATH" in job.environment


def test_flags_and_a_command_override_the_file(tmp_path):
    words = "--gpus 0 --label rack=r2 --no-hold --requeue -- true"
    job = submission(tmp_path, JOB, *words.split())
    assert (job.command, job.gpus, job.labels) == (("true",), 0, ("rack=r2",))
    assert (job.hold, job.requeue, job.time_limit) == (False, True, 7200)


def test_a_command_in_one_text_is_a_line_of_shell(tmp_path):
    assert submission(tmp_path, 'command = "a && b"').command == ("sh", "-c", "a && b")


def test_a_number_reaches_the_job_as_it_was_typed(tmp_path):
    text = 'command = ["uv", 3.10]\nmin-runtime = 1_000.5\n[environment]\nLR = 1e-4'
    job = submission(tmp_path, text)
    assert (job.command, job.environment["LR"], job.min_runtime) == (("uv", "3.10"), "1e-4", 1000.5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("gpus = 1", "no command"),
        ("gpus: 1", "not valid TOML"),
        ("gpu = 1", "Did you mean `gpus`"),
        ("gpus = nan", "`gpus`: 'nan' is not an amount"),
        ("gpus = [1]", "one value"),
        ("memory = 10", "not a size"),
        ('hold = "no"', "true or false"),
        ("time-limit = 01:00:00", "in quotes"),
        ("time-limit = 1\ntime_limit = 2", "twice"),
        ("environment = 1", "table"),
        ('[environment]\nA = "b"\ntime_limit = 1', r"`time_limit` would be a variable"),
        pytest.param("gpus = 0x" + "f" * 5000, "thousands of digits", id="endless number"),
        ("[job]\ngpus = 1", "no such flag"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, words):
    with pytest.raises(BadInput, match=words):
        submission(tmp_path, text)
