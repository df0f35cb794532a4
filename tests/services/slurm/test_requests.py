"""What flags ask of Tenure, and what is said of those that cannot be honoured."""

import os

import msgspec
import pytest

from tenure.services.slurm.main import COMMANDS, main
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until


@pytest.fixture
def call(slurm, tmp_path, monkeypatch, capsys):
    """In this process, for there are many cases."""
    for name in [name for name in os.environ if name.startswith(("TENURE_", "SLURM_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TENURE_HOME", str(slurm.home))
    monkeypatch.chdir(tmp_path)

    def call(line, *more):
        name, *words = line.split()
        return main(name, [*words, *more]), *capsys.readouterr()

    return call


@pytest.fixture
def submitted(slurm, call):
    def submitted(flags):
        code, out, errors = call(f"sbatch -H --parsable --wrap=true {flags}")
        assert code == 0, errors
        job = slurm.client.job(int(out))
        return msgspec.to_builtins(job) | msgspec.to_builtins(job.needs) | {"said": errors}

    return submitted


@pytest.mark.parametrize(
    ("flags", "terms"),
    [
        ("-A other -p cpu", {"budget": "other", "pools": ("cpu",), "said": ""}),
        ("-t 1:30", {"time_limit": 120, "min_runtime": 120}),
        ("-t 2-0 --time-min 30", {"time_limit": 172800, "min_runtime": 1800, "said": ""}),
        ("--gres gpu", {"gpu_count": 1, "cpus": 0}),
        ("-G 16", {"gpu_count": 16, "hosts": 2}),
        ("-n 6 --ntasks-per-node 3 --gpus-per-task 2", {"gpu_count": 12, "hosts": 2}),
        ("-G 2 --cpus-per-gpu 3 --mem-per-gpu 2G", {"cpus": 6, "memory_mib": 4096}),
        ("-p gpu -n 12 --mem-per-cpu 100", {"hosts": 2, "cpus": 6, "memory_mib": 600}),
        ("-G 8 -c 64", {"gpu_count": 8, "cpus": 64, "hosts": 0}),
        ("--mem-per-cpu 1G --mem 5", {"memory_mib": 5}),
        ("-w h-2 -x h-[3-4]", {"labels": ("host=h-2", "host!=h-3|h-4")}),
        ("--nice=5 --no-requeue", {"priority": -5, "requeue": False}),
        ("--gres=gpu:8 --exclusive --mail-type=NONE", {"said": ""}),
    ],
)
def test_flags_become_terms(submitted, flags, terms):
    job = submitted(flags)
    assert {name: job[name] for name in terms} == terms


def test_a_time_past_the_cap_is_protected_up_to_it_with_a_warning(submitted):
    job = submitted("-t 1-0")
    assert (job["time_limit"], job["min_runtime"]) == (86400, 28800)
    assert "over the 8h" in job["said"]
    assert "may be preempted" in job["said"]


def test_scontrol_lengthens_a_running_jobs_limit_and_protection(slurm, call):
    id = int(call("sbatch --parsable -t 30 -o /dev/null", "--wrap=sleep 600")[1])
    wait_until(lambda: slurm.client.job(id).runs, "the job to start")
    assert call(f"scontrol update JobId={id} TimeLimit=+30") == (0, "", "")
    job = slurm.client.job(id)
    assert (job.time_limit, job.min_runtime) == (3600, 3600)
    assert "TimeLimit=01:00:00" in call(f"scontrol show job {id}")[1]
    code, _, errors = call(f"scontrol update JobId={id} TimeLimit=10")
    assert code and "cannot be cut" in errors
    slurm.client.cancel(id)


@pytest.mark.parametrize("flag", ["--mail-user=a", "--qos=high", "--exclusive", "--mem=0"])
def test_a_flag_that_is_ignored_is_named(submitted, flag):
    assert f"sbatch: warning: {flag.partition('=')[0]}" in submitted(flag)["said"]


def test_a_cluster_with_no_pools_or_models_takes_any_with_a_warning(call, tmp_path, monkeypatch):
    with LiveCluster(tmp_path, pretend_config()) as plain:
        monkeypatch.setenv("TENURE_HOME", str(plain.home))
        code, out, said = call("sbatch --parsable -p gpu --gres=gpu:a100:2 -c 8 --mem=64G --wrap=:")
        assert code == 0, said
        assert "--partition=gpu is ignored" in said and "the model a100" in said
        assert plain.client.wait(int(out)).state == "succeeded"


def test_time_is_held_against_the_caps_of_the_jobs_own_pools(call, tmp_path, monkeypatch):
    config = (
        '[[hosts]]\nname = "g"\npool = "gpu"\ngpus = 8\n'
        '[[hosts]]\nname = "c"\npool = "cpu"\ngpus = 0\n'
        '[pools.cpu]\nmax_min_runtime = "7d"\n'
    )
    with LiveCluster(tmp_path, config) as lab:
        monkeypatch.setenv("TENURE_HOME", str(lab.home))

        def terms(flags):
            code, out, said = call(f"sbatch -H --parsable --wrap=: {flags}")
            assert code == 0, said
            job = lab.client.job(int(out))
            return job.min_runtime / 3600, job.pools, "over the 8h" in said

        assert terms("-p cpu -t 5-0") == (120, ("cpu",), False)
        assert terms("-t 5-0") == (8, ("cpu", "gpu"), True)
        assert terms("--time-min 5-0") == (120, ("cpu",), False)
        assert terms("-G 1 --time-min 5-0") == (8, ("gpu",), True)
        assert call("scontrol update JobId=1 TimeLimit=6-0") == (0, "", "")
        assert lab.client.job(1).min_runtime == 6 * 86400


def test_singleton_waits_for_the_jobs_of_that_name(submitted):
    first, _ = submitted("-J one"), submitted("-J two")
    assert [each["job"] for each in submitted("-J one -d singleton")["after"]] == [first["id"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sbatch -p a100", "invalid partition specified: a100. A partition is a pool, and here"),
        ("sbatch -p gpu -c 12", "at most 8 on each node, or use --partition=cpu, or ask for a GPU"),
        ("sbatch -G 1 -c 60", "set aside at most 56 for jobs with GPUs"),
        ("sbatch -G 1 -c 60", "or ask for all of a node's 8 GPUs"),
        ("sbatch -A nobody", "Use one of: lab, other"),
        ("sbatch -N2 -G3", "Use --gpus-per-node"),
        ("sbatch -N1 -n4 --ntasks-per-node=2", "4 tasks do not fit 1 node"),
        ("sbatch --gres=gpu:-1", "Write it like gpu:2"),
        ("sbatch --begin=16:00", "--begin is not supported"),
        ("sbatch --partiton=x", "Did you mean --partition?"),
        ("sbatch -d after:1", "Use afterok:ID"),
        ("sbatch -a 0-9:0", "a step of 0"),
        ("sbatch -t 1h", "Write minutes"),
        ("sbatch --signal=STOP", "cannot be sent to a job"),
        ("sbatch -C a*2", "Use only names"),
        ("srun -N1", "No command given"),
        ("scancel", "No job identification"),
        ("scancel --name=", "--name is empty"),
        ("scancel 12.0", "a step cannot be named"),
        ("squeue -t odd", "Invalid job state"),
        ("sacct -o nothing", "Invalid field"),
        ("sacct -S someday", "is not a time"),
        ("scontrol update JobId=1 NumNodes=2", "NumNodes cannot be updated"),
        ("scontrol suspend 1", "is not supported"),
        ("scontrol show hostnames a[3-1]", "not a range"),
        ("scontrol show partition odd", "Partition not found"),
    ],
)
def test_a_refusal_names_its_cause(call, line, message):
    code, out, errors = call(line, *["--wrap=true"] * line.startswith("sbatch"))
    assert (code, out) == (1, "")
    assert message in errors


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (b"", "is empty"),
        (b"echo\n", "Start it with #!/bin/bash"),
        (b"#!/bin/sh\r\necho\r\n", "dos2unix"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
        (b"#!/bin/sh\n#SBATCH -J my job\n", "on line 2, 'job' is not a flag"),
        (b"#!/bin/sh\n#SBATCH -J 'a\n", "on line 2, a quote"),
        (b"#!/bin/sh\n#SBATCH -o r\xe9sum\xe9\n", "on line 2, the text is not UTF-8"),
        (b"#!/bin/sh\n#SBATCH -J a # \xe9\n #SBATCH -N9\n", "line 3 is indented"),
        (b"#!/bin/sh\n#SBATCH -J a\xc2\xa0-N9\n", "on line 2, a no-break space"),
        (b"#!/bin/sh\n#SBATCH -J a\r#SBATCH -N9\n", "DOS line breaks"),
        (b"#!/bin/sh\n#sbatch -N9\n", "warning: the #SBATCH on line 2 is not in capitals"),
        (b"#!/bin/sh\n\xef\xbb\xbf#SBATCH -N9\n", "warning: the #SBATCH on line 2"),
        (b"#!/bin/sh\nset -e\n#SBATCH -N9\n", "warning: the #SBATCH on line 3 comes after"),
    ],
)
def test_a_faulty_script_is_explained(call, tmp_path, script, message):
    (tmp_path / "job.sh").write_bytes(script)
    assert message in call("sbatch -H job.sh")[2]


def test_filters_cancel_only_ones_own_jobs_unless_a_user_is_named(slurm, call):
    theirs = slurm.client.submit(["true"], name="a\x1b|b", user="eve", hold=True)
    assert call("scancel -t pending")[0] == 0
    assert call("sacct -anP -s PD -o user,jobname")[1] == "eve|a??b\n"
    assert call("scancel -u eve")[0] == 0
    assert theirs.status().state == "cancelled"


def test_an_arrays_raw_id_is_unfinished_while_any_task_is(slurm, call):
    job = slurm.client.submit(["true"], array="0-1", hold=True, name="pair")
    slurm.client.release(f"{job.id}_0")
    slurm.client.wait(f"{job.id}_0")
    said = call("sacct -nXP --name pair -o JobIdRaw,State")[1]
    assert said == f"{job.id}|PENDING\n{job.id + 1}|PENDING\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(call, name):
    assert call(f"{name} --help")[1].startswith(f"Usage: {name}")


def test_installing_spares_commands_that_are_not_its_own(slurm, tmp_path):
    (tmp_path / "srun").write_text("Slurm's")
    assert "has its own srun" in slurm.refusal("slurm", "install", tmp_path)
    assert (tmp_path / "srun").read_text() == "Slurm's"
