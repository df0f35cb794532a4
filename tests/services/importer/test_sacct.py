"""What the rows of a Slurm dump mean."""

import re
from pathlib import Path

import pytest

from tenure.services.importer.importing import write_import
from tenure.services.importer.options import ImportOptions
from tenure.services.importer.sacct import read_sacct
from tenure.services.importer.sacct_text import SACCT_COMMAND
from tenure.services.importer.usage_file import UsageRow, read_usage

HEADER = re.search(r"--format (\S+)", SACCT_COMMAND)[1].split(",")
ZERO = 1_700_000_000
HOUR = 3600


def row(job, submit=0, start=0, end=HOUR, gpus=1, nodes=1, **cells):
    times = {"Submit": submit, "Eligible": cells.pop("Eligible", submit)}
    times |= {"Start": start, "End": end}
    return {
        **{"JobID": job, "User": "u1", "Account": "vision", "Partition": "gpu", "QOS": "normal"},
        **{name: "Unknown" if time is None else ZERO + time for name, time in times.items()},
        "AllocTRES": f"cpu=4,gres/gpu={gpus},mem=8G,node={nodes}",
        **cells,
    }


def dump(*rows, header=HEADER):
    lines = [header, *([str(each.get(name, "")) for name in header] for each in rows)]
    return "".join("|".join(line) + "\n" for line in lines)


def counts(entries):
    return {entry["reason"]: entry["count"] for entry in entries}


def test_the_real_waits_are_kept_on_the_clock_of_the_trace(importer):
    importer("sacct", dump(row(2, 100, 700, 1000, gpus=8), row(1, 40, 40, 900, Account="nlp")))
    assert importer.files()["trace.csv"].splitlines()[1:] == [
        "1,0,nlp,u1,1,860,3600,",
        "2,60,vision,u1,8,300,3600,",
    ]
    assert importer.files()["history.csv"] == "job,start,end\n1,0,860\n2,660,960\n"
    assert importer.cluster() == {
        "hosts": [{"name": "gpu", "count": 2, "gpus": 8}],
        "budgets": {"nlp": 26.38, "vision": 73.62},
    }
    importer.assert_simulates()


@pytest.mark.parametrize(
    ("cells", "gpus"),
    [
        ({"AllocTRES": "gres/gpu:h100=2,gres/gpu=2,node=1"}, "2"),
        ({"AllocTRES": "gres/gpu:h100=2,gres/gpu:a100=1,gres/gpumem=80G"}, "3"),
        ({"AllocTRES": "gres/gpu=1K,node=128"}, "1024"),
        ({"ReqTRES": "cpu=9,gres/gpu=4"}, "4"),
        ({"AllocTRES": "cpu=9,node=1", "AllocGRES": "gpu:v100:2"}, "2"),
        ({"AllocTRES": "cpu=9,node=3", "ReqGRES": "gpu:2"}, "6"),
        ({"AllocTRES": "cpu=9,node=1", "ReqGRES": "gpu"}, "1"),
    ],
)
def test_gpus_are_counted_once(importer, cells, gpus):
    header = [*HEADER, "ReqTRES", "AllocGRES", "ReqGRES"]
    importer("sacct", dump(row(1, **{"AllocTRES": "", **cells}), header=header))
    assert importer.column("gpus") == {"1": gpus}


def test_every_row_is_a_job_or_is_counted_with_its_reason(importer):
    rows = [row("7_1"), row("7_1.batch"), row("7_1.0"), row("7_[2-4,9%2]", start=None, end=None)]
    rows += [row(8, end=0), row(9, AllocTRES="cpu=2,node=1"), row("7_1"), row("10+1")]
    imported = importer("sacct", dump(*rows))
    assert list(importer.column("job")) == ["7_1", "10+1"]
    assert counts(imported["skipped"]) == {
        "a step of a job, not a job": 2,
        "never started, so the work is unknown": 1,
        "ran for no time": 1,
        "used no GPU": 1,
        "a repeat of another row": 1,
    }


@pytest.mark.parametrize("tasks", ["1,3,5,...]", "1,3,5...", "1," * 200 + "9%4]"])
def test_the_waiting_tasks_of_an_array_never_started_however_they_are_listed(importer, tasks):
    imported = importer("sacct", dump(row(1), row(f"7_[{tasks}", start=None, end=None)))
    assert counts(imported["skipped"]) == {"never started, so the work is unknown": 1}


def test_with_commas_between_cells_slurms_own_lists_stay_whole(importer):
    header = ["JobID", "JobName", "NodeList", "Submit", "Start", "End", "ReqTRES", "AllocTRES"]
    rows = [
        row(1, gpus=4, nodes=2, JobName="lr=3", NodeList="n[1,5]", ReqTRES="cpu=1,gres/gpu=2"),
        row(2, gpus=2, JobName="a,b"),
        row("3_[1,5-9]", start=None, end=None, AllocTRES=""),
    ]
    imported = importer("sacct", dump(*rows, header=header).replace("|", ","))
    assert importer.column("gpus") == {"1": "4", "2": "2"}
    assert counts(imported["skipped"]) == {"never started, so the work is unknown": 1}


def test_joined_dumps_whose_columns_differ_are_refused(importer):
    swapped = ["JobID", "Account", "User", *HEADER[3:]]
    joined = dump(row(1)) + dump(*map(row, range(2, 40)), header=swapped)
    assert "line 3: this header differs from that on line 1" in importer.refusal("sacct", joined)


@pytest.mark.parametrize(("short_jobs_gpus", "host_gpus"), [(1, 3), (4, 4), (8, 4)])
def test_an_odd_size_of_host_is_proposed_only_if_no_job_speaks_against_it(
    importer, short_jobs_gpus, host_gpus
):
    importer("sacct", dump(row(1, gpus=3), row(2, end=10, gpus=short_jobs_gpus)))
    assert importer.cluster()["hosts"][0]["gpus"] == host_gpus
    assert importer.column("gpus") == {"1": "3", "2": str(short_jobs_gpus)}


def test_a_resized_job_has_the_gpus_of_its_longest_run(importer):
    importer("sacct", dump(row(1, end=60, gpus=16, nodes=2), row(1, 60, 60, gpus=8)))
    assert (importer.column("gpus"), importer.column("duration")) == ({"1": "8"}, {"1": "3600"})


def test_with_no_gpu_at_all_each_cpu_stands_for_one(importer):
    rows = (row(1, AllocTRES="cpu=64,node=2"), row(2, AllocTRES="cpu=3,node=1"))
    assert "each CPU stands for one" in importer.output("sacct", dump(*rows))
    assert importer.column("gpus") == {"1": "64", "2": "3"}
    assert importer.cluster()["hosts"] == [{"name": "gpu", "count": 3, "gpus": 32}]
    importer.assert_simulates()


def test_a_requeued_job_is_one_job_and_an_id_used_anew_is_another(importer):
    importer("sacct", dump(row(1, 300, 500, 600), row(1, 0, 100, 300), row(1, 9000, 9000, 9050)))
    assert importer.column("duration") == {"1": "300", "1#2": "50"}
    assert importer.files()["history.csv"].splitlines()[1:3] == ["1,100,300", "1,500,600"]


def test_work_leaves_out_suspension_and_ends_with_the_dump(importer):
    rows = [
        row(1, end=5000, Elapsed="00:10:00"),
        row(2, end=None),
        row(3, end=None, Elapsed="1:30"),
    ]
    importer("sacct", dump(*rows))
    assert importer.column("duration") == {"1": "600", "2": "5000", "3": "90"}


def test_a_job_that_ended_in_the_next_dump_counts_whole(importer):
    importer("sacct", dump(row(1, end=None, Elapsed="00:10:00")) + dump(row(1, end=900)))
    assert importer.column("duration") == {"1": "900"}


def test_the_minimum_runtime_follows_the_width_and_the_time_limit(importer):
    rows = [row(1, Timelimit="00:10:00"), row(2, gpus=16, nodes=2, Timelimit="UNLIMITED")]
    importer("sacct", dump(*rows))
    assert importer.column("min_runtime") == {"1": "600", "2": "14400"}
    importer("sacct", dump(*rows), "--min-runtime", "12h")
    assert set(importer.column("min_runtime").values()) == {"43200"}
    importer.assert_simulates()


def test_jobs_are_fitted_to_the_hosts_that_the_flags_give(importer):
    rows = dump(row(1, gpus=6), row(2, gpus=16, nodes=2), row(3, gpus=3))
    imported = importer("sacct", rows, "--hosts", 2, "--host-gpus", 4)
    assert importer.column("gpus") == {"1": "8", "3": "3"}
    assert counts(imported["skipped"]) == {"wider than the cluster": 1}
    assert list(counts(imported["adjusted"]).values()) == [1]
    importer.assert_simulates()


def test_budgets_can_be_a_tree_and_names_stay_text(importer):
    rows = dump(row(1, Account='a/"b\\c', User="=1+1"), row(2, Account="", User="é"))
    importer("sacct", rows, "--budget-by", "Account/user")
    assert importer.column("budget") == {"1": 'a_"b\\c/_=1+1', "2": "unknown/é"}
    importer.assert_simulates()


def test_a_period_a_partition_and_eligibility_can_be_chosen(importer):
    rows = [row(1, 0, 0, 50), row(2, 0, 50, 300), row(3, 110, 160, 900, Eligible=150)]
    rows += [row(4, 120, 120, Partition="viz"), row(5, 400, 600)]
    period = ("--since", ZERO + 100, "--until", ZERO + 500)
    importer("sacct", dump(*rows), *period, "--partition", "gpu", "--eligible")
    assert importer.column("submit") == {"2": "0", "3": "50"}
    assert importer.column("duration") == {"2": "200", "3": "340"}


def test_the_last_week_is_kept_by_the_hour(importer):
    end = 200 * HOUR
    rows = [row(1, 0, end - 5400, end, gpus=2), row(2, 0, 0, 33 * HOUR, User="u2"), row(3)]
    importer("sacct", dump(*rows))
    assert read_usage(importer.out / "usage.csv") == [
        UsageRow("vision", "u1", 0, 2.0),
        UsageRow("vision", "u1", 1, 1.0),
        UsageRow("vision", "u2", 167, 1.0),
    ]


def test_python_imports_as_the_command_does(importer):
    importer("sacct", dump(row(1, gpus=6)), "--host-gpus", 4)
    options = ImportOptions(host_gpus=4)
    assert write_import(read_sacct(Path("dump"), options), Path("other"), options).gpus == 8
    assert Path("other/trace.csv").read_text() == importer.files()["trace.csv"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--hosts", 0), "--hosts 0 is out of range"),
        (("--budget-by", "colour"), "Use one of account, group"),
        (("--budget-by", "group"), "the header lacks Group"),
        (("--since", "2h ago"), "1 ran outside --since and --until"),
        (("--since", "1h ago", "--until", "2h ago"), "--since is not before --until"),
    ],
)
def test_a_bad_flag_is_named(importer, flags, message):
    assert message in importer.refusal("sacct", dump(row(1)), *flags)


def test_files_that_no_import_wrote_are_kept(importer):
    importer.out.mkdir()
    (importer.out / "cluster.toml").write_text("mine")
    assert "--force" in importer.refusal("sacct", dump(row(1)))
    assert importer.files() == {"cluster.toml": "mine"}
    output = importer.output("sacct", dump(row(1)), "--force")
    assert output.endswith("Next: tenure compare lab/cluster.toml lab/trace.csv --out lab/out\n")
