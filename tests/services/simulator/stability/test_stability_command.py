"""`tenure stability` as a user runs it."""

import hashlib
import json
import re
import subprocess
from pathlib import Path

import pytest

from tenure.services.cli.main import main
from tenure.services.simulator.trial import POLICIES
from tests.support.live import TENURE

SMALL = "--jobs 200 --seeds 1 --parallel 1"
PREDICTION = """\
[[prediction]]
policy = "fifo"
widths = [[64, 1]]
load = 0.5
seeds = 1
verdict = "stable"
mean_jct = [1.9, 2.1]
"""


@pytest.fixture
def stability(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(flags, code=0):
        assert main(["stability", *flags.split()]) == code
        return capsys.readouterr()

    return run


def sealed(text):
    Path("p.toml").write_text(text)
    return f"--predictions p.toml --hash {hashlib.sha256(text.encode()).hexdigest()}"


@pytest.mark.parametrize("policy", POLICIES)
def test_one_cell_of_any_policy_is_one_object(stability, policy):
    flags = f"--theta 1 --load 0.3 --policy {policy} --sigma 0 {SMALL}"
    result = json.loads(stability(f"{flags} --json").out)
    assert list(result["jct_by_width"]) == ["1", "2", "4", "8", "16", "32", "64"]
    assert 0.8 < result["mean_jct"] < 3
    assert re.search(f"verdict +{result['verdict']}", stability(flags).out)


def test_the_grid_is_the_same_on_several_cores_and_has_a_map(stability):
    flags = [TENURE, "stability", "--grid", "--jobs", "100", "--seeds", "1", "--parallel", "2"]
    done = subprocess.run([*flags, "--json"], capture_output=True, check=True)
    stability("--grid --jobs 100 --seeds 1 --parallel 1 --out out")
    results = json.loads(Path("out/stability.json").read_text())
    assert len(results) == 21 * 4 and results == json.loads(done.stdout)
    cells = re.findall(r'<td class="(\w+)"', Path("out/map.html").read_text())
    assert sorted(cells) == sorted(result["verdict"] for result in results)


def test_a_traces_widths_are_made_to_fit_the_hosts(stability):
    rows = (f"j{gpus},0,a,u,{gpus},1,1\n" for gpus in (0, 0.5, 1, 3, 12, 512))
    Path("t.csv").write_text("job,submit,budget,user,gpus,duration,min_runtime\n" + "".join(rows))
    result = json.loads(stability(f"--widths t.csv --load 0.3 {SMALL} --json --out out").out)
    assert result["cell"]["widths"] == [[1, 2], [3, 1], [16, 1], [64, 1]]
    assert list(result["jct_by_width"]) == ["1", "3", "16", "64"]


def test_sealed_predictions_are_checked(stability):
    flags = sealed(PREDICTION)
    Path("p.toml").write_bytes(PREDICTION.replace("\n", "\r\n").encode("utf-8-sig"))
    assert stability("--predictions p.toml").out.strip() == flags.split()[-1]
    assert stability(flags).out.count("yes") == 2

    wrong = PREDICTION.replace("2.1", "1.9")
    Path("p.toml").write_text(wrong)
    assert "not the file that was sealed" in stability(flags, code=1).err
    out, err = stability(f"{sealed(wrong)} --json", code=1)
    assert [check["holds"] for check in json.loads(out)["checks"]] == [True, False]
    assert "1 of 2 claims did not hold" in err


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[[prediction]]", "", "Start each with"),
        ('"fifo"', "fifo", "not valid TOML"),
        ('"fifo"', '"lifo"', "no known policy"),
        ("load", "rho", "`rho`"),
        ("0.5", "nan", "prediction 1: load is nan"),
        ("[[64, 1]]", "[[12, 1]]", "a multiple"),
        ("1.9, 2.1", "2.1, 1.9", "lower first"),
        ('verdict = "stable"\nmean_jct = [1.9, 2.1]\n', "", "claims nothing"),
    ],
)
def test_a_bad_prediction_is_named(stability, old, new, words):
    assert words in stability(sealed(PREDICTION.replace(old, new)), code=1).err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--theta 0", "theta is 0"),
        ("--load inf", "load is inf"),
        ("--seeds 0", "seeds is 0"),
        ("--sigma -1", "sigma is -1"),
        ("--durations pareto --shape 1", "from 1.01"),
        ("--shape 2", "Add --durations"),
        ("--widths t.csv --theta 1", "Keep one"),
        ("--widths t.csv", "cannot read t.csv"),
        ("--parallel 0", "1 or more"),
        ("--hash abc", "Add --predictions"),
        ("--predictions p.toml --seeds 9", "Leave out --seeds"),
    ],
)
def test_bad_flags_are_named(stability, flags, words):
    assert words in stability(flags, code=1).err
