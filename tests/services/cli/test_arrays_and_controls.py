"""Arrays, dependencies and the commands that control jobs, on a live cluster."""

import subprocess

import pytest

from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until

# Task 1 stays until it is preempted, and task 2 fails.
TASK = """case $TENURE_ARRAY_INDEX.$TENURE_RUN in
    1.1) echo staying; exec sleep 1000;;
    2.*) exit 3;;
esac"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    config = pretend_config(debug_lane=False)
    with LiveCluster(tmp_path_factory.mktemp("lab"), config) as cluster:
        yield cluster


def test_a_dependency_never_hangs_on_an_array_with_a_preempted_and_a_failed_task(lab):
    array = lab.submit("--array", "0-2", "--gpus", 1, "--min-runtime", 0, "--", "sh", "-c", TASK)
    after_ok = lab.submit("--after-ok", array, "--", "true")
    after_any = lab.submit("--after-any", array, "--", "true")
    assert "999, and there is none" in lab.refusal("submit", "--after-ok", 999, "--", "true")
    wait_until(lambda: lab.output(f"{array}_1"), "task 1 to start")
    assert lab.client.job(after_any).state == "queued"
    lab.client.submit(["true"], gpus=8)

    lab.tenure("wait", after_any, f"{array}_1")
    assert "Task 2: exited with code 3" in lab.refusal("wait", array)
    cancelled = lab.client.job(after_ok)
    assert cancelled.state == "cancelled" and f"array {array} to succeed" in cancelled.reason
    preempted = lab.client.job(f"{array}_1")
    assert [run.outcome for run in preempted.runs] == ["preempted", "finished"]
    assert lab.client.job(after_any).started >= lab.client.job(array).ended


def test_run_shows_each_tasks_output_and_exits_with_a_failed_ones_code(lab):
    script = "echo task $TENURE_ARRAY_INDEX; exit $((TENURE_ARRAY_INDEX % 2 * 9))"
    done = lab.tenure("run", "--array", "4-6", "--", "sh", "-c", script, check=False)
    assert (done.returncode, done.stdout) == (9, "task 4\ntask 5\ntask 6\n")


def test_a_held_array_is_one_row_and_is_changed_and_released_as_one(lab):
    array = lab.submit("--array", "0-2", "--hold", "--gpus", 0.25, "--name", "lr-1", "--", "true")
    (row,) = lab.tenure("jobs", "--name", "lr-*", "--state", "queued").stdout.splitlines()[1:]
    assert row.split()[0] == f"{array}_[0-2]" and "3 tasks: held by" in row
    assert "lost its age" in lab.tenure("change", array, "--gpus", 2, "--gpu-part", 0.5).stdout
    lab.tenure("release", array)
    assert lab.client.wait(array).state == "succeeded"
    shown = lab.tenure("job", f"{array}_0").stdout
    assert "--gpus 2 --gpu-part 0.5" in shown and "0.5 of each of 2 GPUs" in shown
    assert f"jobs {array} to {array + 2}" in lab.tenure("decisions", "--job", array).stdout


def test_bash_completes_commands_and_flags(lab):
    def offered(*words):
        script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            $(complete -p tenure | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${COMPREPLY[@]}" """
        command = ["bash", "-c", script, saved, "tenure", *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    saved = lab.folder / "tenure.bash"
    saved.write_text(lab.tenure("completion", "bash").stdout)
    assert offered("requ") == ["requeue"]
    assert offered("submit", "--after-n") == ["--after-not-ok"]
