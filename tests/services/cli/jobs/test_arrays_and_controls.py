"""Arrays, dependencies and the commands that control jobs, on a live cluster."""

import subprocess

import pytest

from tests.support.live import TENURE, LiveCluster, pretend_config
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


def first_task_runs(lab, line):
    """In an array of two, whose second task stays."""
    script = f"[ $TENURE_ARRAY_INDEX.$TENURE_RUN = 0.1 ] && {line}; exec sleep 1000"
    return lab.submit("--array", "0-1", "--", "sh", "-c", script)


def test_a_first_task_that_requeues_itself_spares_the_others(lab):
    array = first_task_runs(lab, f"TENURE_HOME=/nowhere {TENURE} requeue $TENURE_JOB_ID")
    wait_until(lambda: lab.client.job(f"{array}_0").run == 2)
    assert [run.notice for run in lab.client.job(f"{array}_1").runs] == [None]
    told = lab.tenure("exec", f"{array}_1", "--", "printenv", "TENURE_ARRAY_INDEX")
    assert told.stdout == "1\n"
    assert "requeued by" in lab.tenure("audit", "job", f"{array}_0").stdout
    assert {row.get("job") for row in lab.json("audit", "job", f"{array}_1")} >= {array + 1}
    assert "requeued by" not in lab.tenure("audit", "job", f"{array}_1").stdout
    assert "has no task 2" in lab.refusal("audit", "job", f"{array}_2")
    lab.client.cancel(array)


def test_a_first_task_names_its_whole_array_with_a_star(lab):
    array = first_task_runs(lab, f'{TENURE} cancel "${{TENURE_ARRAY_ID}}_*"')
    assert lab.client.wait(array).tasks["cancelled"] == 2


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
    assert offered("audit", "verify", "--file", str(saved)[:-2]) == [str(saved)]
