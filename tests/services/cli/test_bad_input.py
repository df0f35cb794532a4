"""Bad input exits non-zero, names its cause on standard error, and makes no job."""

import shlex
import subprocess

import pytest

from tests.support.live import TENURE

# Each line, and what its message must hold.
REFUSED = {
    "submit --budget nowhere -- true": ("'nowhere'", "vision"),
    "submit --budget language -- true": ("language/eval",),
    "submit --gpus 12 -- true": ("fits no host", "8 or 16"),
    "submit --gpus 800 -- true": ("800",),
    "submit --gpus 99999999999999999999999 -- true": ("gpus",),
    "submit --gpus 1.5 -- true": ("--gpu-part",),
    "submit --gpus nan -- true": ("--gpus", "not an amount"),
    "submit --label rack=r9 -- true": ("no host has the label",),
    "submit --pool nowhere -- true": ("no pool",),
    "submit --stop-signal STOP -- true": ("not a stop signal",),
    "change 1": ("nothing to change",),
    "jobs --since whenever": ("not a time",),
    "submit --priority 99999999999999999999999 -- true": ("priority",),
    "submit --min-runtime 9h -- true": ("9h", "cap of 8h"),
    "submit --dry-run --min-runtime 9h -- true": ("9h", "cap of 8h"),
    "run --grace 2m -- true": ("2m", "cap of 1m"),
    "submit --time-limit soon -- true": ("--time-limit", "1h30m"),
    "submit --key '' -- true": ("key is empty",),
    "submit --gpus 1": ("no command",),
    "submit --gpu 1 -- true": ("--gpu",),
    "submit -- echo caf\udce9": ("not UTF-8",),
    "job twelve": ("has no job called 'twelve'",),
    "job 999999": ("999999",),
    "why 999999": ("999999",),
    "logs 999999 --follow": ("999999",),
    "decisions --job 999999 --follow": ("999999",),
    "cancel 99999999999999999999999": ("not a job's id",),
    "jobs --budget nowhere": ("'nowhere'",),
    "drain h-9": ("h-9",),
    "drain h-1 --empty-by soon": ("'soon' is not a time", "2h"),
    "drain h-1 --empty-by 2h --until 1h": ("later --until",),
    "release 999999": ("999999",),
    "undrain a/b": ("not a host name",),
    "token create": ("USER",),
    "token create vision0 --budget nowhere": ("'nowhere'",),
    "token create --host h-1 --role admin": ("Leave out --role",),
    "budget set vision --max-gpus many": ("--max-gpus", "not a whole number"),
    "token revoke 999999": ("999999",),
    "sumbit": ("`tenure submit`",),
}


@pytest.mark.parametrize("line", REFUSED, ids=ascii)
def test_it_is_refused_with_the_cause(shared_lab, line):
    before = len(shared_lab.client.jobs(all=True))
    done = shared_lab.tenure(*shlex.split(line), check=False)
    assert done.returncode in (1, 2) and done.stdout == ""
    message = done.stderr.partition("error: ")[2]
    assert all(part in message for part in REFUSED[line]), done.stderr
    assert len(shared_lab.client.jobs(all=True)) == before


@pytest.mark.parametrize(
    ("flags", "missing"),
    [("-- no-such-program", "no-such-program"), ("--folder /no/such -- true", "/no/such")],
)
def test_a_missing_program_or_folder_is_warned_of_and_fails_the_job(shared_lab, flags, missing):
    warning, *_, last = shared_lab.refusal("run", *flags.split()).splitlines()
    assert warning.startswith("warning: there is no") and missing in warning
    assert "failed" in last


def test_an_unknown_token_is_named_as_the_cause(shared_lab):
    assert "token" in shared_lab.refusal("jobs", env={"TENURE_TOKEN": "wrong"})


@pytest.mark.parametrize("line", ["submit -- true", "wait 1", "decisions --follow"])
def test_with_no_cluster_it_says_how_to_start_one(shared_lab, tmp_path, line):
    message = shared_lab.refusal(*line.split(), env={"TENURE_HOME": str(tmp_path)})
    assert "`tenure up`" in message and "--key" not in message


@pytest.mark.parametrize(
    ("ending", "said"), [("| true", ""), (">&-", ""), ("> /dev/full", "No space left")]
)
def test_output_that_cannot_be_written_gives_no_traceback(shared_lab, ending, said):
    env = shared_lab.env | {"PYTHONUNBUFFERED": ""}
    line = f"'{TENURE}' decisions --json {ending}"
    done = subprocess.run(line, shell=True, env=env, capture_output=True, text=True)
    assert said in done.stderr and len(done.stderr.splitlines()) == bool(said)
