"""The example checks, against stand-ins that print what DCGM and NCCL's tests do."""

import os
import subprocess

import pytest

from tests.support.examples import EXAMPLES

PAIR = {"TENURE_HOST_ADDRESS": "one", "TENURE_PEER_ADDRESS": "two", "TENURE_PAIR_RANK": "0"}


@pytest.fixture
def run_check(tmp_path):
    def run(check, program, output="", code=0, **variables):
        """Returns its exit code, its last line, and the program's arguments if that was run."""
        (tmp_path / "output").write_text(output)
        for name in (program, "all_reduce_perf"):
            (tmp_path / name).write_text(
                f'#!/bin/sh\necho "$*" > called; cat output; exit {code}\n'
            )
            (tmp_path / name).chmod(0o755)
        env = {"PATH": f"{tmp_path}:{os.defpath}", "TENURE_HOST_GPUS": "8", **PAIR, **variables}
        name, *arguments = check.split()
        command = [EXAMPLES / "checks" / name, *arguments]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        called = (tmp_path / "called").read_text().strip() if done.stdout else None
        return done.returncode, done.stdout.strip().rpartition("\n")[2], called

    return run


def table(*rows):
    border = f"+{'-' * 27}+{'-' * 48}+"
    lines = (f"| {name:25} | {result:46} |" for name, result in (("Diagnostic", "Result"), *rows))
    return "\n".join([border, *lines, border]) + "\n"


def footer(bandwidth, wrong=0):
    verdict = "FAILED" if wrong else "OK"
    return f"# Out of bounds values : {wrong} {verdict}\n# Avg bus bandwidth    : {bandwidth} \n#\n"


def test_dcgm_passes_with_skipped_tests(run_check):
    output = table(("Denylist", "Pass"), ("PCIe", "Pass - All"), ("EUD Test", "Skip - All"))
    code, _, called = run_check("dcgm-diag 3", "dcgmi", output)
    assert (code, called) == (0, "diag --run 3")


@pytest.mark.parametrize("code", [0, 226])
def test_dcgm_names_each_test_that_failed(run_check, code):
    rows = ("PCIe", "Pass - GPUs: 0, 1"), ("", "Fail - GPU: 3"), ("memory", "Fail")
    found = run_check("dcgm-diag", "dcgmi", table(*rows, ("", "GPU0: Pass")), code)
    assert found == (1, "PCIe: Fail - GPU: 3; memory: Fail", "diag --run 2")


def test_dcgm_fails_if_it_could_not_run(run_check):
    assert run_check("dcgm-diag", "dcgmi", "no host engine\n", 255)[:2] == (255, "no host engine")


def test_nccl_runs_one_process_on_each_gpu_of_both_hosts(run_check, tmp_path):
    code, _, called = run_check("nccl-pair 300", "mpirun", footer(1000.5))
    assert code == 0
    assert f"-np 16 -H one:8,two:8 {tmp_path}/all_reduce_perf " in called


@pytest.mark.parametrize(
    ("output", "code", "said"),
    [
        (footer(41.25), 0, "bus bandwidth is 41.25 GB/s, under 300"),
        (footer(350, wrong=4), 1, "the all-reduce gave 4 wrong values"),
        ("two: Test NCCL failure\n---\n", 3, "mpirun exited with 3 and no result: two: Test NCCL"),
        ("nothing\n", 0, "mpirun exited with 0 and no result"),
    ],
)
def test_nccl_says_why_it_failed(run_check, output, code, said):
    failed, last_line, _ = run_check("nccl-pair 300", "mpirun", output, code)
    assert failed == 1 and last_line.startswith(said)


def test_nothing_is_run_with_no_gpus_or_on_the_second_host(run_check):
    assert run_check("dcgm-diag", "dcgmi", "x", 1, TENURE_HOST_GPUS="0") == (0, "", None)
    assert run_check("nccl-pair 1", "mpirun", "x", 1, TENURE_HOST_GPUS="0") == (0, "", None)
    assert run_check("nccl-pair 1", "mpirun", "x", 1, TENURE_PAIR_RANK="1") == (0, "", None)
