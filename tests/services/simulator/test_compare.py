"""`tenure compare`, the conditions that it shares with `simulate`, and the page."""

import json
import os
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import psutil
import pytest

from tenure.projections.accounting.flow_balance import stability_from_growth
from tenure.services.cli.main import main
from tenure.services.simulator.trial import FILES, POLICIES
from tests.support.policy.random_lab import RandomLab
from tests.support.storage.journals import store_in_home

HEADER = "job,submit,budget,user,gpus,duration,min_runtime"
INPUTS = ("cluster.toml", "trace.csv", "--out", "out")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*rows, budgets="a = 1\nb = 1", hosts=1, to="cluster.toml"):
    Path(to).write_text(f'[[hosts]]\nname = "h"\ncount = {hosts}\ngpus = 8\n[budgets]\n{budgets}')
    if rows:
        Path("trace.csv").write_text("\n".join([HEADER, *rows]))


def rivals(hours=48):
    """Each budget alone would fill the host."""
    return [f"{b}{n},{n * 450},{b},{b},1,3600,3600" for n in range(8 * hours) for b in "ab"]


def run(command, *flags):
    assert main([command, *INPUTS, *flags]) == 0
    return json.loads(Path("out/summary.json").read_text())


class Page(HTMLParser):
    def __init__(self, path="out/report.html"):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.texts.append(text)


def test_every_policy_gets_the_files_that_simulate_would_write(capsys):
    write(*rivals(hours=4))
    flags = ("--stop-delay=30", "--sigma=1", "--lose-work=20%")
    summaries = run("compare", *flags)
    assert [each["policy"] for each in summaries] == list(POLICIES)
    output = capsys.readouterr().out
    assert all(policy in output and policy in Page().texts for policy in POLICIES)
    for policy in ("tenure", "srpt"):
        run("simulate", "--policy", policy, *flags)
        for name in FILES:
            assert Path("out", name).read_bytes() == Path("out", policy, name).read_bytes()


def test_a_budget_with_a_tenth_more_holds_about_a_tenth_more(capsys):
    write(*rivals())
    before, after = run("compare", "--what-if", "a=+10%")
    assert after["label"] == "a +10%"
    assert [each["share"] for each in after["budgets"]] == pytest.approx([0.55, 0.45])
    held = [each["budgets"][0]["held_gpu_hours"] for each in (before, after)]
    assert held[1] / held[0] == pytest.approx(1.1, abs=0.05)
    assert "with 55.0% of the GPUs instead of 50.0%" in capsys.readouterr().out


def test_a_what_if_runs_straight_from_the_journal(monkeypatch, capsys):
    lab = RandomLab(seed=1, faults=False)
    store_in_home(Path.cwd(), [*lab.steps(200), *lab.settle()])
    monkeypatch.setenv("TENURE_HOME", str(Path.cwd()))
    assert main(["audit", "export", "archive.avro"]) == 0
    capsys.readouterr()
    change, results = f"{lab.cluster.config.leaves()[0]}=-10%", []
    for source in (["--journal"], ["--journal", "archive.avro"]):
        assert main(["compare", *source, "--what-if", change, "--out", "out", "--json"]) == 0
        results.append(json.loads(capsys.readouterr().out))
    labels = [each["label"] for each in results[0]]
    assert labels == ["tenure", change.replace("=", " "), "as it happened"]
    assert results[0] == results[1] and results[0][0]["finished"]


def test_each_policy_runs_on_each_configuration_in_a_folder_of_its_own():
    write(*rivals(hours=2))
    for name in ("big.toml", "BIG.toml"):
        write(hosts=2, to=name)
    summaries = run("compare", "--policy=fifo,quota", "--config=big.toml", "--config=BIG.toml")
    assert [each["gpus"] for each in summaries] == [8, 16, 16] * 2
    assert len(list(Path("out").glob("*/runs.csv"))) == 6


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--what-if=c=+10%", "no budget 'c'"),
        ("--what-if=a=10", "as in a=+10%"),
        ("--what-if=a=+100%", "cannot make that 100%"),
        ("--what-if=a=-100%", "leaves no share"),
        ("--config=absent.toml", "absent.toml"),
        ("--since=2026-01-01", "goes with --journal"),
        ("--journal", "Leave out the two files"),
        ("--second-horizon", "as `tenure workload` wrote it"),
    ],
)
def test_a_flag_that_cannot_be_met_is_refused_with_its_cause(flags, words, capsys):
    write("x,0,a,u,1,5,60")
    assert main(["compare", *INPUTS, flags]) == 1
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    "flag", ["--policy=slurm", "--parallel=0", "--lose-work=20", "--lose-work=x%", "--sigma=nan"]
)
def test_a_value_out_of_range_is_refused(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compare", *INPUTS, flag])
    assert f"{flag.partition('=')[2]!r} is not a" in capsys.readouterr().err


@pytest.mark.parametrize("policy", ["tenure", "priority"])
def test_work_that_is_at_risk_is_lost_without_a_checkpoint(policy):
    write("free,0,a,u,8,7200,0", "paid,1800,b,v,8,900,900")
    kept, lost = (run("simulate", f"--policy={policy}", f"--lose-work={part}") for part in "01")
    assert (kept["gpu_hours"]["at_risk"], kept["gpu_hours"]["lost"]) == (4, 0)
    assert (lost["gpu_hours"]["at_risk"], lost["gpu_hours"]["lost"]) == (4, 4)
    assert lost["gpu_hours"]["held"] == kept["gpu_hours"]["held"] + 4
    assert (kept["goodput"], lost["goodput"]) == (1, round(18 / 22, 4))


def test_the_timeline_averages_to_the_occupancy():
    write("x,0,a,u,8,600,60", "y,1000,b,v,4,1400,0")
    summary = run("simulate", "--policy=fifo")
    budgeted, unallocated = (summary["timeline"][kind] for kind in ("budgeted", "unallocated"))
    assert (budgeted[0], budgeted[-1], unallocated[0], unallocated[-1]) == (1, 0, 0, 0.5)
    assert sum(budgeted + unallocated) / len(budgeted) == pytest.approx(summary["occupancy"], 1e-3)


def test_the_real_starts_are_shown_as_they_happened(capsys):
    write("x,0,a,u,8,600,60", "y,10,b,v,8,600,60", "z,20,b,v,1,5,60")
    Path("history.csv").write_text("job,start,end\nx,100,400\ny ,3610,4210\nx,500,800\nq,0,1\nz,,")
    _, real = run("compare", "--policy=fifo")
    assert (real["label"], real["jobs"]) == ("as it happened", 2)
    assert (real["wait"]["p50"], real["wait"]["max"]) == (100, 3600)
    run("simulate")
    assert "As it happened" in capsys.readouterr().out and "as it happened" in Page().texts


def test_a_comparison_says_who_is_told_durations(capsys):
    write("x,0,a,u,8,600,60")
    run("compare", "--policy=tenure,easy,srpt", "--parallel=1")
    note = "Under easy, srpt, the scheduler is told exact durations. Tenure is told none."
    assert note in capsys.readouterr().out and note in Page().texts


def test_a_history_on_another_clock_is_refused_with_its_line(capsys):
    write("x,50,a,u,8,600,60")
    Path("history.csv").write_text("job,start,end\nx,0,600\n")
    assert main(["compare", *INPUTS]) == 1
    assert "history.csv, line 2: job 'x' was submitted at 50" in capsys.readouterr().err


def test_a_second_horizon_judges_an_undecided_lab_by_its_growth(capsys):
    assert main(["workload", ".", "--hosts=6", "--days=12", "--load=0.7"]) == 0
    assert run("simulate", "--policy=fifo")["verdict"] == "undecided"
    assert "--second-horizon may settle" in capsys.readouterr().out
    summary = run("simulate", "--policy=fifo", "--second-horizon")
    assert (growth := summary["starvation"]["growth"]) > 1
    assert summary["verdict"] == stability_from_growth(growth)


def test_names_stay_text_in_a_page_that_loads_nothing():
    name = """..<img src=x onerror=alert(1)>" onclick="x {{ 7*7 }}"""
    cell = name.replace('"', '""')
    write(f'x,0,"{cell}",u,8,600,60', "y,0,b,u,8,600,60", budgets=f"'{name}' = 1\nb = 1")
    run("compare", "--policy=fifo", f"--what-if={name}=+10%")
    page = Page()
    assert name in page.texts and f"{name} +10%" in page.texts and "svg" in page.tags
    assert not page.tags & {"img", "script", "link"}
    assert not page.attributes & {"src", "href", "onclick", "onerror"}
    folders = {path.name for path in Path("out").iterdir() if path.is_dir()}
    assert folders == {"fifo", "img-src-x-onerror-alert-1-onclick-x-7-7-+10"}


@pytest.mark.parametrize(
    ("whom", "how", "code"),
    [("all", signal.SIGINT, 130), ("child", signal.SIGKILL, 1), ("parent", signal.SIGKILL, -9)],
)
def test_no_simulation_outlives_the_command(whom, how, code):
    write(*rivals(hours=1000))
    words = [sys.executable, "-m", "tenure", "compare", *INPUTS, "--what-if=a=+1%", "--parallel=2"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True) as p:
        while len(children := psutil.Process(p.pid).children()) < 2:
            assert p.stderr.readline()
        os.kill({"all": -p.pid, "child": children[0].pid, "parent": p.pid}[whom], how)
        errors = p.stderr.read()  # It ends only once the children have closed it too.
    assert p.returncode == code and "Traceback" not in errors
    assert ("lower --parallel" in errors) == (whom == "child")
    assert not list(Path("out").glob("*/runs.csv"))
