"""What flags ask of Tenure, and what is said of those that cannot be honoured."""

import json
import time

import pytest

from tenure.services.slurm.main import COMMANDS
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until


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
        ("-G 8 -c 64", {"gpu_count": 8, "cpus": 64, "hosts": 1}),
        ("--mem-per-cpu 1G --mem 5", {"memory_mib": 5}),
        ("-w h-2 -x h-[3-4]", {"labels": ("host=h-2", "host!=h-3|h-4")}),
        ("--nice=5 --no-requeue", {"priority": -5, "requeue": False}),
        ("-N1 --exclusive --mem=0", {"gpu_count": 8, "exclusive": True, "said": ""}),
        ("-p cpu --exclusive", {"gpu_count": 0, "cpus": 16}),
        ("-N2 -G3 --exclusive -c 64", {"gpu_count": 16, "roles": ()}),
        ("--gres=gpu:1 --mem=0", {"memory_mib": 524288, "said": ""}),
        ("-G 1 -c 60", {"gpu_count": 1, "cpus": 60, "said": ""}),
        ("-p cpu --mem=0", {"memory_mib": 65536, "said": ""}),
        ("-p cpu -n2 --ntasks-per-node=4 -c3", {"cpus": 12}),
        ("-p cpu -n1 --ntasks-per-node=4 -c3", {"cpus": 3}),
        ("--gres=gpu:1 -n7", {"cpus": 0}),
        ("--gres=gpu:1 -n20", {"cpus": 20}),
        ("-G1 --mem-per-cpu=1G", {"cpus": 1, "memory_mib": 1024}),
        ("-p cpu -n200 -c2 --overcommit", {"cpus": 2, "hosts": 1}),
        ("-n2 --tres-per-task=cpu=3,gres/gpu=2", {"cpus": 6, "gpu_count": 4}),
        ("--gpus-per-socket=2 --sockets-per-node=2", {"gpu_count": 4}),
        ("-N1-2 -n16 --gpus-per-task=1", {"hosts": 2, "gpu_count": 16}),
        ("-N1,2 -n4 --ntasks-per-node=2", {"hosts": 2}),
        ("-w h-[1-2] -N1", {"labels": ("host=h-1|h-2",), "hosts": 1, "said": ""}),
        ("--qos=high --hint=nomultithread --ntasks-per-core=1 --wait-all-nodes=1", {"said": ""}),
        ("--begin=2099-01-02T03:04", {"begin": time.mktime((2099, 1, 2, 3, 4, 0, 0, 0, -1))}),
    ],
)
def test_flags_become_terms(submitted, flags, terms):
    job = submitted(flags)
    assert {name: job[name] for name in terms} == terms


def test_a_job_with_no_gpu_is_told_if_it_cannot_have_all_the_memory(submitted):
    job = submitted("-p gpu --mem=0")
    assert job["memory_mib"] == 65536
    assert "--mem=0 gives 64G" in job["said"]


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


@pytest.mark.parametrize("flag", ["--mail-user=<me>", "--tmp=9G", "--exclusive=user"])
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


@pytest.mark.parametrize(
    ("flags", "nodes"),
    [
        ("-n9 --gpus-per-task=1", [(5, 0, ()), (4, 0, ())]),
        ("-N2 -G3 -c2", [(2, 2, ()), (1, 2, ())]),
        ("-p gpu -N2 -n5", [(0, 3, ()), (0, 2, ())]),
        ("-N2 -w h-2", [(0, 1, ("host=h-2",)), (0, 1, ("host!=h-2",))]),
        ("-G2 : -c4", [(2, 0, ()), (0, 4, ())]),
    ],
)
def test_nodes_that_differ_are_roles_on_hosts_of_their_own(slurm, submitted, flags, nodes):
    job = slurm.client.job(submitted(flags)["id"])
    assert [(role.gpus, role.needs.cpus, role.needs.labels) for role in job.roles] == nodes
    assert job.needs.roles_apart


def test_hosts_and_variables_may_be_in_files(slurm, call, submitted, tmp_path):
    (tmp_path / "nodes").write_text("# ours\nh-1*4\nh-2\n")
    assert submitted("-F nodes")["labels"] == ("host=h-1|h-2",)
    (tmp_path / "nodes").write_text("\n")
    assert "names no host" in call("sbatch --wrap=: -w ./nodes")[2]
    (tmp_path / "variables").write_bytes(b"A=1,2\0B=x\ny\0")
    assert call("sbatch -QW -o out --export-file=variables", '--wrap=echo "$A$B"') == (0, "", "")
    assert (tmp_path / "out").read_text() == "1,2x\ny\n"
    (tmp_path / "variables").write_text("A=1\nB=2\n")
    assert "env -0" in call("sbatch --wrap=: --export-file=variables")[2]


def test_a_constraint_is_labels_or_models(call, tmp_path, monkeypatch):
    config = """
        hosts = [
            {name = "a", count = 2, gpus = 2, gpu_model = "A100 SXM", labels = ["ib", "rack=r1"]},
            {name = "v", count = 1, gpus = 2, gpu_model = "V100", labels = ["ssd", "rack=r2"]},
            {name = "t", count = 1, gpus = 2, gpu_model = "T4"},
        ]
    """
    expected = {
        "-G1 -C ib|ssd|tape": (("ib|ssd|tape",), ()),
        "-G1 -C ib&(a100|h100)": (("ib",), ("a100", "h100")),
        "-G1 -C ib&a100|ssd": (("ib|ssd", "host!=t-1"), ()),
        "-G1 -C rack=r1|r2,!ssd": (("rack=r1|r2", "!ssd"), ()),
        "-N2 -G2 -C [v100|a100]": ((), ("a100",)),
        "-C v100": (("host!=a-1|a-2|t-1",), ()),
    }
    with LiveCluster(tmp_path, config) as lab:
        monkeypatch.setenv("TENURE_HOME", str(lab.home))
        for flags, terms in expected.items():
            code, out, said = call(f"sbatch -H --parsable --wrap=: {flags}")
            assert (code, said) == (0, "")
            needs = lab.client.job(int(out)).needs
            assert (needs.labels, needs.gpu_models) == terms


def test_directives_are_split_as_slurm_splits_them_and_mail_types_add_up(slurm, call, tmp_path):
    (tmp_path / "job.sh").write_text(
        "#!/bin/sh\n#SBATCH -J a\\ b\\#'c \\'d' --comment=\"x # y\" # it's a comment\n"
        "#SBATCH --mail-type=begin\n#SBATCH --mail-type=fail --mail-user=me@example.org\n"
    )
    job = slurm.client.job(int(call("sbatch -H --parsable --mail-type=requeue job.sh")[1]))
    assert (job.name, job.comment) == ("a b#c 'd", "x # y")
    assert job.options.notify == ("started", "failed", "preempted")
    assert job.options.notify_to == "me@example.org"


def test_scontrol_changes_what_a_job_waits_for(slurm, call, submitted):
    first, second = submitted("")["id"], submitted("")["id"]
    array = int(call(f"sbatch --parsable --wrap=: -a 0-3%1 -b now+1hour -d after:{first}")[1])

    def after_update(settings):
        assert call(f"scontrol update JobId={array} {settings}") == (0, "", "")
        return call(f"squeue -hj {array} -o %i|%r|%E")[1]

    waits = f"{array}_[0-3%2]|Dependency|after"
    assert after_update("ArrayTaskThrottle=2") == f"{waits}:{first}(unfulfilled)\n"
    assert after_update(f"Dependency=afterok:{second}") == f"{waits}ok:{second}(unfulfilled)\n"
    assert after_update("Dependency=") == f"{array}_[0-3%2]|BeginTime|(null)\n"
    call(f"scontrol update JobId={array} StartTime=now")
    assert slurm.client.wait(array).state == "succeeded"


def test_sshare_and_sprio_show_budgets_and_places_in_line(slurm, call):
    running = slurm.client.submit(["sleep", "600"], gpus=16, budget="lab")
    wait_until(lambda: running.status().runs, "the job to start")
    ids = [slurm.client.submit(["true"], gpus=1, min_runtime=0, priority=n).id for n in (1, 2)]
    assert call("sprio -h -o %i:%L")[1] == f"{ids[1]}:1\n{ids[0]}:2\n"
    assert call("sshare -nP -A other -o account,user,normshares")[1].startswith("other||0.500000")
    assert call("sshare -U --format Account%256 --noheader")[1].split() == ["lab", "other"]
    lab, *_ = json.loads(call("sshare --json")[1])["shares"]
    assert lab["name"] == "lab" and lab["fairshare"]["factor"] < 1
    jobs = json.loads(call("squeue --json -t R")[1])["jobs"]
    assert [(job["job_id"], job["cpus"], job["nodes"]) for job in jobs] == [
        (running.id, 112, "h-[1-2]")
    ]
    nodes = json.loads(call("sinfo --json -p gpu")[1])["nodes"]
    assert [(node["state"], node["gres_used"]) for node in nodes] == [("allocated", "gpu:8")] * 2


def test_singleton_waits_for_the_jobs_of_that_name(submitted):
    first, _ = submitted("-J one"), submitted("-J two")
    assert [each["job"] for each in submitted("-J one -d singleton")["after"]] == [first["id"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sbatch -p a100", "invalid partition specified: a100. A partition is a pool, and here"),
        ("sbatch -p gpu -c 12", "at most 8 on each node, or use --partition=cpu, or ask for a GPU"),
        ("sbatch -G 1 -c 65", "no host has 65 CPUs; the most is 64"),
        ("sbatch -p gpu -c 60", "or take whole nodes with --exclusive"),
        ("sbatch --exclusive --mem=2T", "no host has 2T of memory; the most is 512G"),
        ("sbatch --exclusive -N3", "it needs 3 hosts with 8 GPUs, and there are 2"),
        ("sbatch -A nobody", "Use one of: lab, other"),
        ("sbatch -N2 -G1", "cannot be spread over 2 nodes"),
        ("sbatch -G2 -n3 --ntasks-per-gpu=1", "3 tasks do not fit 2 GPUs"),
        ("sbatch -N1 -G16", "it needs 1 host with 16 GPUs"),
        ("sbatch -G4 -n3 --gpus-per-task=2", "other flags ask for 6"),
        ("sbatch --gres=gpu:1 --ntasks-per-node=2 --gpus-per-task=1", "tasks need 2 GPUs"),
        ("sbatch --tres-per-task=license/a=1", "Write it like cpu=4"),
        ("sbatch -p gpu : -p cpu", "in different partitions"),
        ("sbatch -C a|", "Write it like"),
        ("sbatch --deadline=16:00", "--deadline is not supported"),
        ("scancel 12+1", "start and stop together"),
        ("sbatch -N1 -n4 --ntasks-per-node=2", "4 tasks do not fit 1 node"),
        ("sbatch --gres=gpu:-1", "Write it like gpu:2"),
        ("sbatch --begin=soon", "is not a time"),
        ("sbatch --partiton=x", "Did you mean --partition?"),
        ("sbatch -d after:1+10", "the delay in the dependency"),
        ("sbatch -d afterok:", "Use after:ID"),
        ("sbatch -a 0-9:0", "a step of 0"),
        ("sbatch -t 1h", "Write minutes"),
        ("sbatch --signal=STOP", "cannot be sent to a job"),
        ("sbatch -C a*2", "it counts nodes"),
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
    code, out, errors = call(line.replace("sbatch", "sbatch --wrap=true"))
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
        (b"#!/bin/sh\n#SBATCH -J a#b\n", "warning: on line 2, a ends at a #"),
        (b"#!/bin/sh\n#PBS -l nodes=2\n", "warning: the #PBS lines are ignored"),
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
