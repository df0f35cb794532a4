"""A researcher's commands, against a real cluster."""

import json
import os
import re
import signal
import subprocess

import pytest

from tests.support.live import TENURE
from tests.support.waiting import PATIENCE_SECONDS, wait_until

ENDLESS = ("--", "sleep", "1000")


def sh(line):
    return "--", "sh", "-c", line


def test_submit_prints_the_id_alone_and_passes_every_flag(two_hosts):
    flags = (
        "--gpus 2 --budget language/eval --min-runtime 15m --time-limit 1h30m --grace 20 "
        "--no-requeue --priority -3 --name sweep --key flags --folder /"
    )
    done = two_hosts.tenure("submit", *flags.split(), "--", "echo", "--gpus", "--", "a b")
    assert re.fullmatch(r"\d+\n", done.stdout)
    expected = {
        **{"gpus": 2, "budget": "language/eval", "min_runtime": 900, "time_limit": 5400},
        **{"grace": 20, "requeue": False, "priority": -3, "name": "sweep", "key": "flags"},
        **{"folder": "/", "command": ["echo", "--gpus", "--", "a b"]},
    }
    assert two_hosts.job(int(done.stdout)).items() >= expected.items()


def test_a_job_gets_the_callers_environment_without_the_token(two_hosts):
    env = {"TENURE_TOKEN": two_hosts.token, "COLOUR": "blue", "LATIN": os.fsdecode(b"caf\xe9")}
    done = two_hosts.tenure("run", *sh("echo $COLOUR ${TENURE_TOKEN-none}"), env=env)
    assert done.stdout == "blue none\n"
    assert "warning: the job does not get 'LATIN'" in done.stderr


def test_submit_warns_when_the_minimum_runtime_is_cut(two_hosts):
    done = two_hosts.tenure("submit", "--min-runtime", "8h", "--time-limit", "20m", "--", "true")
    assert "cut from 8h to the time limit, 20m" in done.stderr


def test_submit_warns_of_a_flag_that_may_have_been_meant_for_it(two_hosts):
    assert "--gpus goes to 'echo'" in two_hosts.tenure("submit", "echo", "--gpus=8").stderr
    assert "warning" not in two_hosts.tenure("submit", "--", "echo", "--gpus=8").stderr


@pytest.mark.parametrize(("line", "code"), [("true", 0), ("exit 7", 7), ("kill -KILL $$", 137)])
def test_run_gives_the_jobs_bytes_and_its_exit_code(two_hosts, line, code):
    done = two_hosts.tenure("run", *sh(rf"printf 'a\033[1m\nb'; {line}"), check=False)
    assert (done.returncode, done.stdout) == (code, "a\033[1m\nb")
    assert ("failed" in done.stderr) == bool(code)
    assert "==>" not in done.stderr


def test_run_fails_at_the_time_limit_even_if_the_job_exits_with_0(two_hosts):
    line = "trap 'exit 0' TERM; while :; do sleep 0.1; done"
    assert "time limit" in two_hosts.refusal("run", "--time-limit", "1s", *sh(line))


def test_run_reports_a_preemption_and_goes_on_with_the_next_run(two_hosts):
    line = "echo run $TENURE_RUN; [ $TENURE_RUN = 2 ] || exec sleep 1000"
    run = two_hosts.spawn("run", "--gpus", 8, "--min-runtime", 0, *sh(line))
    run.await_line("run 1")
    [job] = two_hosts.client.jobs()
    two_hosts.client.submit(["true"], gpus=16)
    assert run.process.wait(PATIENCE_SECONDS) == 0
    assert f"job {job.id} is preempted for job" in run.output and "run 2\n" in run.output
    assert run.output.count("preempted") == 1
    logs = two_hosts.tenure("logs", job.id)
    assert logs.stdout == "run 1\nrun 2\n"
    assert re.findall(r"==> run (\d) on h-\d <==", logs.stderr) == ["1", "2"]
    assert two_hosts.tenure("logs", job.id, "--run", 2).stdout == "run 2\n"
    assert re.search(r"1 .* preempted.* h-\d:0-7", two_hosts.tenure("job", job.id).stdout)


def test_run_reports_a_promised_start_once(two_hosts):
    blocker = two_hosts.client.submit(
        ENDLESS[1:], gpus=16, budget="language/eval", min_runtime="8h"
    )
    run = two_hosts.spawn("run", "--gpus", 8, "--budget", "vision", "--", "true")
    run.await_line("job ")
    blocker.cancel()
    assert run.process.wait(PATIENCE_SECONDS) == 0
    assert run.output.count("starts by") == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_run_cancels_the_job_and_shows_its_last_output(two_hosts, how):
    line = "trap 'echo saved; exit' TERM; echo up; while :; do sleep 0.1; done"
    run = two_hosts.spawn("run", *sh(line))
    run.await_line("up")
    [job] = two_hosts.client.jobs()
    assert run.stop(how) == 128 + how
    assert "saved" in run.output and "Traceback" not in run.output
    assert two_hosts.client.job(job.id).state == "cancelled"


def test_a_second_ctrl_c_leaves_run_at_once(two_hosts, tmp_path):
    line = f"trap '' TERM; echo up; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    run = two_hosts.spawn("run", *sh(line))
    run.await_line("up")
    run.process.send_signal(signal.SIGINT)
    wait_until(lambda: "told to stop" in run.output, "the cancel")
    assert run.stop(signal.SIGINT) == 130 and "Traceback" not in run.output
    assert [job.state for job in two_hosts.client.jobs()] == ["running"]
    (tmp_path / "go").touch()


def test_run_into_a_closed_pipe_cancels_the_job(two_hosts):
    line = f"'{TENURE}' run --name piped -- sh -c 'while :; do echo y; sleep 0.05; done' | head -1"
    done = subprocess.run(line, shell=True, env=two_hosts.env, capture_output=True, text=True)
    assert done.stdout == "y\n" and "Error" not in done.stderr
    job = two_hosts.client.jobs(all=True)[-1]
    assert (job.name, two_hosts.client.wait(job.id).state) == ("piped", "cancelled")


def test_wait_exits_0_only_if_all_succeeded(two_hosts):
    good, bad, endless = (two_hosts.client.submit(c).id for c in (["true"], ["false"], ENDLESS[1:]))
    assert two_hosts.tenure("wait", good).stdout == ""
    mixed = two_hosts.tenure("wait", bad, good, "--json", check=False)
    assert mixed.returncode == 1 and f"job {bad} failed" in mixed.stderr
    assert [job["state"] for job in json.loads(mixed.stdout)] == ["failed", "succeeded"]
    assert (
        two_hosts.tenure("wait", good, endless, "--timeout", "0.2", check=False).returncode == 124
    )
    assert "999999" in two_hosts.refusal("wait", endless, 999999)


def test_logs_of_a_gang_keep_their_headings_off_standard_output(two_hosts):
    job = two_hosts.submit("--gpus", 16, *sh("echo $TENURE_HOST"))
    followed = two_hosts.tenure("logs", job, "--follow")
    assert sorted(followed.stdout.split()) == ["h-1", "h-2"]
    assert "==> run 1 on h-1 <==" in followed.stderr and "on h-2 <==" in followed.stderr
    assert two_hosts.tenure("logs", job, "--host", "h-2").stdout == "h-2\n"
    assert "h-1, h-2" in two_hosts.refusal("logs", job, "--host", "h-3")
    assert "has had 1 run" in two_hosts.refusal("logs", job, "--run", 2)
    assert two_hosts.job(job)["runs"][0]["hosts"] == {h: list(range(8)) for h in ("h-1", "h-2")}


def test_cancel_goes_on_past_an_unknown_id(two_hosts):
    first, second = (two_hosts.client.submit(ENDLESS[1:], gpus=16).id for _ in range(2))
    assert "999999" in two_hosts.refusal("cancel", second, 999999, first)
    assert {two_hosts.client.wait(job).state for job in (first, second)} == {"cancelled"}
    assert two_hosts.tenure("cancel", first).stdout == f"job {first} is cancelled\n"


def test_jobs_filters_by_state_user_and_budget(two_hosts):
    submit = two_hosts.client.submit
    ended = submit(["true"], budget="vision").wait().id
    mine = submit(ENDLESS[1:], budget="vision").id
    theirs = submit(ENDLESS[1:], budget="language/eval", user="language0").id

    def listed(*flags):
        return [job["id"] for job in two_hosts.json("jobs", *flags)]

    assert listed() == [mine, theirs]
    assert listed("--all")[-3:] == [ended, mine, theirs]
    assert listed("--mine") == [mine]
    assert listed("--user", "language0") == listed("--budget", "language") == [theirs]


def test_a_users_text_never_acts_on_a_terminal(two_hosts):
    text = "[red]\x1b]0;x\x07\n99 forged"
    job = two_hosts.client.submit(["sh", "-c", "exec sleep 1000", text], name=text).id
    for command in (("jobs",), ("job", job)):
        shown = two_hosts.tenure(*command).stdout
        assert r"[red]\x1b]0;x\x07\n99 forged" in shown and "\x1b" not in shown
    assert two_hosts.job(job)["name"] == text
