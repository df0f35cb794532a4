"""`tenure stability` as a user runs it."""

import hashlib
import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from tenure.services.cli.main import main
from tenure.services.simulator.stability import seal, study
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
HASH_BY_0_1_0 = "2496556eb7b891edd3ac2bd6b6e1ff9cbfc0ea92bfe4f8f175c8cc3c3283b785"  # as it printed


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
    flags = sealed(PREDICTION + seal.seal_text(seal.current_rule()))
    Path("p.toml").write_bytes(PREDICTION.replace("\n", "\r\n").encode("utf-8-sig"))
    assert stability("--predictions p.toml").out.strip() == flags.split()[-1]
    assert stability(flags).out.count("yes") == 2

    wrong = PREDICTION.replace("2.1", "1.9")
    Path("p.toml").write_text(wrong)
    assert "not the file that was sealed" in stability(flags, code=1).err
    out, err = stability(f"{sealed(wrong)} --json", code=1)
    assert [check["holds"] for check in json.loads(out)["checks"]] == [True, False]
    assert "1 of 2 claims did not hold" in err


def test_sealing_records_the_rule_once_and_the_hash_covers_it(stability):
    file = Path("p.toml")
    file.write_text(PREDICTION)
    file.chmod(0o640)
    published = stability("--predictions p.toml").out.strip()
    assert tomllib.loads(file.read_text())["seal"]["rule"] == seal.current_rule()
    assert stability("--predictions p.toml").out.strip() == published
    assert hashlib.sha256(file.read_bytes()).hexdigest() == published
    assert file.stat().st_mode & 0o777 == 0o640

    file.write_text(file.read_text().replace("widest_gap = ", "widest_gap = 1"))
    assert "not the file that was" in stability(f"--predictions p.toml --hash {published}", 1).err


def test_a_hash_that_0_1_0_printed_is_checked_even_if_the_file_was_sealed_again(stability):
    Path("p.toml").write_text(PREDICTION)
    flags = f"--predictions p.toml --hash {HASH_BY_0_1_0} --json"
    assert json.loads(stability(flags).out)["rule"] == seal.FIRST_RULE
    assert stability("--predictions p.toml").out.strip() != HASH_BY_0_1_0
    assert all(check["holds"] for check in json.loads(stability(flags).out)["checks"])


@pytest.mark.parametrize("table", ["", seal.seal_text(seal.current_rule())], ids=["0.1.0", "today"])
@pytest.mark.parametrize(
    ("module", "name", "words"),
    [(seal, "RULE_VERSION", "version is"), (study, "LONGER_SEEDS", "longer_seeds is")],
)
def test_a_release_with_another_rule_refuses(stability, monkeypatch, table, module, name, words):
    flags = sealed(PREDICTION + table)
    monkeypatch.setattr(module, name, 99)
    out, err = stability(flags, code=1)
    assert not out and words in err and "and 99 here" in err


@pytest.mark.parametrize(
    ("table", "words"),
    [("version = 99", "version 99 of the seal format"), ("version = 1", "Restore the file")],
)
def test_a_seal_that_cannot_be_read_is_refused_and_left_alone(stability, table, words):
    text = f"{PREDICTION}[seal]\n{table}\n"
    assert words in stability(sealed(text), code=1).err
    assert words in stability("--predictions p.toml", code=1).err
    assert Path("p.toml").read_text() == text


def test_a_pipe_cannot_be_sealed(stability):
    reader, writer = os.pipe()
    with os.fdopen(reader):
        with os.fdopen(writer, "w") as file:
            file.write(PREDICTION)
        assert "not a plain file" in stability(f"--predictions /dev/fd/{reader}", code=1).err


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
