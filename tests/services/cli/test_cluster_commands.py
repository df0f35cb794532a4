"""The commands about hosts, budgets, decisions and tokens, against a real cluster."""

import json
import re
import signal
from datetime import datetime, timedelta

import pytest

from tenure import BadInput
from tests.support.waiting import wait_until


def test_a_drain_says_when_the_host_will_be_empty(two_hosts):
    two_hosts.client.submit(["sleep", "1000"], gpus=16, min_runtime="2h")
    drained = two_hosts.tenure("drain", "h-1", "--reason", "fan \x1b[2J").stdout
    assert re.fullmatch(r"h-1 is draining: it has 1 run, and is empty by .*\(in 2h.*\)\n", drained)
    states = {host["name"]: host["state"] for host in two_hosts.json("hosts")}
    assert states == {"h-1": "draining", "h-2": "ready"}
    assert re.search(r"h-1 +draining +8 +0 .*fan \\x1b.*empty by", two_hosts.tenure("hosts").stdout)
    assert "\x1b" not in two_hosts.tenure("decisions").stdout
    assert two_hosts.tenure("undrain", "h-1").stdout == "h-1 is ready\n"


def test_maintenance_says_when_a_protection_makes_a_host_late(two_hosts):
    job = two_hosts.client.submit(["sleep", "1000"], gpus=8, min_runtime="2h")
    (busy,) = wait_until(lambda: job.status().hosts)
    done = two_hosts.tenure("drain", "h-1", "h-9", "h-2", "--empty-by=1h", "--for=3h", check=False)
    assert done.returncode == 1 and "h-9" in done.stderr
    late = {line.split()[0]: "later than asked" in line for line in done.stdout.splitlines()}
    assert late == {name: name == busy for name in ("h-1", "h-2")}
    ((start, end),) = {
        (h.maintenance_empty_by, h.maintenance_until) for h in two_hosts.client.hosts()
    }
    assert end - start == pytest.approx(3 * 3600)
    row = r"h-2 +ready .*maintenance planned by .*empty by .*maintenance ends at"
    assert re.search(row, two_hosts.tenure("hosts").stdout)
    assert "is not held" in two_hosts.tenure("release", job.id).stderr
    assert "plan_maintenance" in two_hosts.tenure("audit", "job", job.id).stdout
    assert two_hosts.tenure("undrain", "h-1", "h-2").stdout == "h-1 is ready\nh-2 is ready\n"


def test_a_host_comes_back_by_itself_after_its_maintenance(two_hosts):
    two_hosts.client.plan_maintenance("h-1", datetime.now(), timedelta(seconds=1.5))
    wait_until(lambda: not any(host.maintenance_empty_by for host in two_hosts.client.hosts()))
    assert {host.state for host in two_hosts.client.hosts()} == {"ready"}


def test_budgets_are_shown_as_a_tree(two_hosts):
    rows = two_hosts.tenure("budgets").stdout.splitlines()[1:]
    assert [re.match(r"( *\S+) +(\S+)", row).groups() for row in rows] == [
        ("language", "75.0%"),
        ("  pretrain", "50.0%"),
        ("  eval", "25.0%"),
        ("vision", "25.0%"),
    ]
    shares = {budget["name"]: budget["share"] for budget in two_hosts.json("budgets")}
    assert shares["language/pretrain"] == pytest.approx(0.5)


def test_decisions_are_listed_from_the_start_or_for_one_job(two_hosts):
    job = two_hosts.client.submit(["true"]).wait().id
    assert two_hosts.decisions()[0]["step"] <= 1
    lines = two_hosts.tenure("decisions", "--job", job, "--json", "--follow").stdout.splitlines()
    assert [json.loads(line)["type"] for line in lines] == ["admit", "place", "end_run", "finish"]
    assert re.search(rf"place +job {job} on h-\d: ", two_hosts.tenure("decisions").stdout)


def test_decisions_are_followed_until_ctrl_c(two_hosts):
    follower = two_hosts.spawn("decisions", "--follow", env={"PYTHONUNBUFFERED": ""})
    wait_until(lambda: "add_host" in follower.output, "the first decisions")
    job = two_hosts.client.submit(["true"]).id
    wait_until(lambda: re.search(rf"finish +job {job}:", follower.output), "the job's end")
    assert follower.stop(signal.SIGINT) == 130 and "Traceback" not in follower.output


def test_a_token_is_made_used_listed_and_revoked(two_hosts):
    made = two_hosts.tenure(
        *["token", "create", "eval0", "--budget", "language/eval"], "--budget=vision"
    )
    [secret] = made.stdout.splitlines()
    theirs = {"TENURE_URL": two_hosts.url, "TENURE_TOKEN": secret, "TENURE_HOME": "/nowhere"}
    job = two_hosts.job(two_hosts.submit("--", "true", env=theirs))
    assert (job["user"], job["budget"]) == ("eval0", "language/eval")
    assert "vision" in two_hosts.refusal("submit", "--budget=language/pretrain", "true", env=theirs)
    assert "researcher" in two_hosts.refusal("drain", "h-1", env=theirs)
    listed = two_hosts.tenure("token", "list").stdout
    [number] = re.findall(r"(\d+) +eval0 +researcher .* language/eval, vision", listed)
    assert secret not in listed
    two_hosts.tenure("token", "revoke", number)
    assert "token" in two_hosts.refusal("jobs", env=theirs)


@pytest.mark.parametrize(
    ("flags", "user", "role"),
    [("--host h-7", "h-7", "agent"), ("oncall --role operator", "oncall", "operator")],
)
def test_a_token_may_be_for_a_host_or_another_role(two_hosts, flags, user, role):
    token = two_hosts.json("token", "create", *flags.split())
    assert (token["user"], token["role"], bool(token["secret"])) == (user, role, True)


def test_a_drained_host_has_no_gpus_to_offer(two_hosts):
    assert two_hosts.client.drain("h-2", "fans").free_gpus == 0
    assert two_hosts.client.undrain("h-2").free_gpus == 8


def test_lists_and_selectors_name_hosts_in_commands(two_hosts):
    def names(*arguments):
        return [host["name"] for host in two_hosts.json(*arguments)]

    assert names("drain", "h-[1-2]", "--label", "host!=h-1") == ["h-2"]
    assert names("hosts", "--host", "host=h-2") == ["h-2"]
    assert names("undrain", "h-[1-2]", "h-1") == ["h-1", "h-2"]
    assert "no host matches" in two_hosts.refusal("drain", "--label", "ssd")
    assert "no host is named" in two_hosts.refusal("drain", "", "--label", "host")
    tokens = two_hosts.json("token", "create", "--host", "a", "--host", "b")
    assert [token["user"] for token in tokens] == ["a", "b"]


def test_lists_and_selectors_name_hosts_in_the_client(two_hosts):
    client = two_hosts.client
    assert [host.state for host in client.drain(["h-[1-2]"])] == ["drained"] * 2
    assert client.undrain("h-1").state == "ready"
    assert [host.name for host in client.undrain(["host!=h-1"])] == ["h-2"]
    with pytest.raises(BadInput, match="Put it in a list"):
        client.drain("host=h-2")
    job = client.submit(["sh", "-c", "echo $TENURE_HOST"], gpus=1, labels="host=h-[2-9]").wait()
    assert job.id in [each.id for each in client.jobs(all=True, host="h-[1-5]")]
    assert job.id not in [each.id for each in client.jobs(all=True, host="host!=h-2")]
    for hosts, printed in (("h-[2,7]", [b"h-2\n"]), ("host!=h-2", [])):
        assert [chunk.data for chunk in client.logs(job.id, host=hosts, tail=1)] == printed
