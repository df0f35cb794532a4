"""`tenure workload` and `tenure simulate` as a user runs them, judged by the referee."""

import csv
import hashlib
import json
import random

import pytest

from tenure.services.cli.main import main
from tests.support.policy.referee import judge

HEADER = ["job", "submit", "budget", "user", "gpus", "duration", "min_runtime", "patience"]
CLUSTER = '[[hosts]]\nname = "h"\ncount = 2\ngpus = 8\n[budgets]\na = 3\nb = 1\n'
COSTS = ("--stop-delay", "30", "--restart-cost", "2m")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulate(*flags):
    return main(["simulate", "cluster.toml", "trace.csv", "--out", "out", *flags])


def write_inputs(folder, *rows):
    (folder / "cluster.toml").write_text(CLUSTER)
    with (folder / "trace.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([HEADER, *rows])


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary_of(folder):
    return json.loads((folder / "out/summary.json").read_text())


def verdict_on(folder, *costs, **options):
    files = (folder / name for name in ("cluster.toml", "trace.csv", "out/runs.csv"))
    verdict = judge(*files, *costs, **options)
    assert (verdict.pop("broken_rules"), verdict.pop("examples")) == (0, [])
    return verdict


def flat(figures, prefix=""):
    if not isinstance(figures, dict):
        return {prefix: figures}
    parts = (flat(value, f"{prefix}/{key}") for key, value in figures.items())
    return {path: figure for part in parts for path, figure in part.items()}


def assert_agree(summary, verdict):
    ours, theirs = flat(summary), flat(verdict)
    assert "/daily_delivery" in theirs
    assert {path: ours[path] for path in theirs} == pytest.approx(theirs, abs=1.1e-4)


@pytest.mark.parametrize(
    ("lab", "stop_delay", "restart_cost"),
    [
        ("--hosts 8 --seed 1", 30, 120),
        ("--hosts 3 --seed 2 --load 1.5", 0, 0),
        ("--hosts 4 --seed 3", 0.5, 7),
    ],
)
def test_a_lab_breaks_no_rule_and_scores_as_the_referee_does(
    tmp_path, lab, stop_delay, restart_cost
):
    assert main(f"workload . --days 10 {lab}".split()) == 0
    assert simulate(f"--stop-delay={stop_delay}", f"--restart-cost={restart_cost}") == 0
    summary = summary_of(tmp_path)
    assert_agree(summary, verdict_on(tmp_path, stop_delay, restart_cost))
    assert summary["preemptions"] and summary["promises"] and not summary["promises_broken"]
    assert summary["finished"] + summary["withdrawn"] == summary["jobs"]


@pytest.mark.parametrize("seed", range(20))
def test_a_trace_full_of_coincidences_breaks_no_rule(tmp_path, seed):
    pick = random.Random(seed).choice
    times = [0, 0, 0.0004, 30, 60, 300, 330, 600, 3600]
    rows = [
        [
            *(f"j{n}", pick(times) + pick(times), pick("ab"), pick("uv")),
            *(pick([1, 1, 2, 3, 8, 12, 16]), pick([*times, 20_000]), pick(times)),
            pick(["", "", pick(times)]),
        ]
        for n in range(40)
    ]
    write_inputs(tmp_path, *rows)
    stop_delay, restart_cost = pick([0, 30, 600]), pick([0, 30])
    assert simulate(f"--stop-delay={stop_delay}", f"--restart-cost={restart_cost}") == 0
    verdict_on(tmp_path, stop_delay, restart_cost)


def test_a_trace_of_a_few_days_in_unix_time_is_scored_with_no_warm_up(tmp_path):
    start = 1_700_000_000.125
    write_inputs(
        tmp_path,
        *(
            [f"j{n}", start + 1000.5 * n, "ab"[n % 2], "u", 2 ** (n % 5), 2500.0004, 600, ""]
            for n in range(200)
        ),
    )
    assert simulate(*COSTS) == 0
    verdict = verdict_on(tmp_path, 30, 120, warm_up_days=(start - 1e-4) / 86400)
    assert_agree(summary_of(tmp_path), verdict)


def test_a_trace_of_minutes_is_scored_until_its_last_job_ends(tmp_path, capsys):
    write_inputs(
        tmp_path, ["x", -10.5, "a", "u", 16, 600, 3600], ["y", -10, "a", "u", 0.5, 600, 3600]
    )
    assert simulate("--json") == 0
    output = capsys.readouterr()
    summary = json.loads(output.out)
    assert summary == summary_of(tmp_path)
    assert "Simulating 2 jobs" in output.err
    assert summary["occupancy"] == round(16.5 / 32, 4)
    assert (summary["wait"]["max"], summary["fractions_rounded_up"]) == (599.5, 0)
    assert (tmp_path / "out/runs.csv").read_text().splitlines()[:2] == [
        "job,run,host,gpus,start,notice,end,outcome",
        "x,1,h-1,0 1 2 3 4 5 6 7,-10.5,,589.5,finished",
    ]


def test_names_stay_exact_in_files_and_inert_in_the_page_and_the_terminal(tmp_path, capsys):
    names = ['a,"b"', "two\nlines", "cr\rhere", " padded ", "007", "=1+1", "训练", "x" * 1000]
    hostile = "<script>{{ 7 * 7 }}\x1b[2J"
    rows = [[name, 0, "a", "u", 1, 5, 60] for name in names]
    write_inputs(tmp_path, [hostile, 0, "<b>\x1b[2J", "u", 12, 5, 60], *rows)
    assert simulate() == 0
    assert [row["job"] for row in read_rows(tmp_path / "out/runs.csv")] == names
    assert [each["job"] for each in summary_of(tmp_path)["refused"]] == [hostile]
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;{{ 7 * 7 }}" in page
    assert "<script>" not in page and "<b>" not in page
    assert "\x1b" not in capsys.readouterr().out


def test_a_promise_that_ends_with_a_withdrawal_is_counted_and_not_listed(tmp_path):
    write_inputs(
        tmp_path,
        ["free", 0, "a", "u", 16, 5000, 0, ""],
        ["hasty", 100, "b", "u", 16, 50, 60, 10],
        ["patient", 1000, "b", "u", 16, 50, 60, ""],
    )
    assert simulate(*COSTS) == 0
    assert [row["job"] for row in read_rows(tmp_path / "out/promises.csv")] == ["patient"]
    summary = summary_of(tmp_path)
    assert (summary["promises_withdrawn"], summary["wait"]["max"]) == (1, None)
    verdict_on(tmp_path, 30, 120)


def test_a_trace_whose_jobs_are_all_refused_still_gets_its_files(tmp_path):
    write_inputs(tmp_path, ["x", 0, "a", "u", 12, 5, 60])
    assert simulate() == 0
    assert read_rows(tmp_path / "out/runs.csv") == []
    assert summary_of(tmp_path)["delivery"] is None


def test_jobs_that_can_never_finish_are_an_error(tmp_path, capsys):
    write_inputs(tmp_path, *([name, 0, name, "u", 16, 1e7, 3600] for name in "ab"))
    assert simulate("--restart-cost", "30d") == 1
    assert "2 jobs can never" in capsys.readouterr().err
    assert summary_of(tmp_path)["stuck"] == ["a", "b"]


@pytest.mark.parametrize("obstacle", ["out", "out/report.html/file"])
def test_an_unwritable_folder_is_found_before_the_simulation(tmp_path, capsys, obstacle):
    write_inputs(tmp_path, ["x", 0, "a", "u", 1, 5, 60])
    (tmp_path / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / obstacle).touch()
    assert simulate() == 1
    assert capsys.readouterr().err.startswith("error: cannot write to out")


def test_a_cluster_file_with_no_hosts_is_refused(tmp_path, capsys):
    write_inputs(tmp_path, ["x", 0, "a", "u", 1, 5, 60])
    (tmp_path / "cluster.toml").write_text("[budgets]\na = 1\n")
    assert simulate() == 1
    assert "Add [[hosts]]" in capsys.readouterr().err


def test_a_seed_always_gives_the_same_lab(tmp_path):
    assert main(["workload", ".", "--hosts=3", "--days=9", "--load=0.5", "--seed=2"]) == 0
    digest = hashlib.sha256((tmp_path / "trace.csv").read_bytes()).hexdigest()
    assert digest.startswith("568a99408d371c80")


def test_a_lab_replaces_files_only_when_told_to(tmp_path):
    (tmp_path / "cluster.toml").write_text(CLUSTER)
    assert main(["workload", ".", "--hosts=2"]) == 1
    assert (tmp_path / "cluster.toml").read_text() == CLUSTER
    assert main(["workload", ".", "--hosts=2", "--force"]) == 0


@pytest.mark.parametrize("flag", ["--hosts=0", "--days=-1", "--load=nan", "--hosts=99999"])
def test_a_lab_out_of_range_is_refused(flag, capsys):
    assert main(["workload", "lab", flag]) == 1
    assert flag.split("=")[0] in capsys.readouterr().err
