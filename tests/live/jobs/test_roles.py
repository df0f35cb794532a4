"""A job of three roles, over TLS: a trainer, rollout workers, and a reward server with no GPU."""

import sys
import textwrap
from urllib.request import urlopen

import pytest

from tests.support.live import LiveCluster, pretend_config
from tests.support.network import certify
from tests.support.waiting import wait_until

CONFIG = pretend_config(hosts=3, budgets={"small": 1, "rl": 1000, "large": 1_000_000}, grace="20s")
JOB_FILE = f"""
name = "ppo"
budget = "rl"
min-runtime = "1h"

[roles.trainer]
leader = true
gpus = 8
command = ["{sys.executable}", "role.py"]

[roles.rollout]
gpus = 8
hosts = 2
command = ["{sys.executable}", "role.py"]

[roles.reward]
cpus = 1
endpoint = "reward"
command = ["{sys.executable}", "reward.py"]
"""
REWARD = """
    import http.server, os

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"reward of run {os.environ['TENURE_RUN']}".encode())

        def log_message(self, *_):
            pass

    port = int(os.environ["TENURE_PORT_REWARD"])
    http.server.HTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""
ROLE = """
    import os, pathlib, time, urllib.request

    while True:
        try:
            got = urllib.request.urlopen("http://" + os.environ["TENURE_ENDPOINT_REWARD"]).read()
            break
        except OSError:
            time.sleep(0.1)
    names = "TENURE_ROLE TENURE_ROLE_RANK TENURE_ROLE_ROLLOUT_HOSTS CUDA_VISIBLE_DEVICES"
    print(" ".join([*(os.environ[name] for name in names.split()), got.decode()]))
    while not (os.environ["TENURE_ROLE"] == "trainer" and pathlib.Path("trained").exists()):
        time.sleep(0.1)
"""
ASK = """
    import tenure, urllib.request

    print(urllib.request.urlopen(f"http://{tenure.Client().endpoint('ppo')}").read().decode())
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    made = LiveCluster(tmp_path_factory.mktemp("roles"), CONFIG)
    certify(made.folder, "self", "-addext", "subjectAltName=IP:127.0.0.1")
    made.flags += ["--tls-cert", "self.pem", "--tls-key", "self.key"]
    files = {"ppo.toml": JOB_FILE, "reward.py": REWARD, "role.py": ROLE, "ask.py": ASK}
    for name, text in files.items():
        (made.folder / name).write_text(textwrap.dedent(text))
    with made:
        yield made


def await_reports(cluster, job, run):
    def lines():
        return cluster.output(job).count(f"reward of run {run}") == 3

    wait_until(lines, f"each role to report in run {run}")


def test_it_is_promised_preempted_and_resumed_whole_and_a_second_job_finds_it(cluster):
    client, sleep = cluster.client, ["sleep", "1000"]
    blocker = client.submit(sleep, gpus=24, budget="small", min_runtime="1h")
    cluster.await_state(blocker.id, "running")
    job = cluster.submit("--file", "ppo.toml", "--min-runtime", "2s")
    wait_until(lambda: client.why(job).start_by, "its promised start")
    assert cluster.tenure("endpoint", job, "--timeout", "0s", check=False).returncode == 124

    blocker.cancel()
    first = cluster.tenure("endpoint", job, "reward").stdout.strip()
    assert urlopen(f"http://{first}").read() == b"reward of run 1"
    await_reports(cluster, job, 1)
    grants = {(each.role, each.host): each.gpus for each in client.job(job).grants}
    rollout = [host for role, host in grants if role == "rollout"]
    for rank, host in enumerate(rollout):
        gpus = ",".join(map(str, grants["rollout", host]))
        assert f"[rollout] rollout {rank} {','.join(rollout)} {gpus} reward" in cluster.output(job)
    assert sorted(map(len, grants.values())) == [0, 4, 4, 8]

    rival = client.submit(sleep, gpus=24, budget="large", min_runtime="1h")
    cluster.await_state(rival.id, "running")
    assert [run.outcome for run in client.job(job).runs] == ["preempted"]
    assert not [each for each in cluster.processes() if ".py" in " ".join(each.cmdline()[1:2])]

    asker = client.submit([sys.executable, "ask.py"], folder=cluster.folder, budget="rl")
    rival.cancel()
    asker.wait()
    assert asker.output() == "reward of run 2\n"
    await_reports(cluster, job, 2)

    (cluster.folder / "trained").touch()
    assert "its leader, trainer" in cluster.await_state(job, "succeeded")["reason"]
    assert "has ended" in cluster.refusal("endpoint", job)
    cluster.tenure("audit", "verify")


def test_a_role_that_fails_ends_the_job_and_is_named(cluster, tmp_path):
    trainer = "trap 'seq 100' TERM; touch up; sleep 1000"
    judge = "until [ -e up ]; do sleep 0.1; done; echo the cause; exit 7"
    roles = {
        "trainer": {"leader": True, "gpus": 1, "command": ["sh", "-c", trainer]},
        "judge": {"gpus": 1, "command": ["sh", "-c", judge]},
    }
    job = cluster.client.submit(roles=roles, budget="rl", folder=tmp_path)
    ended = job.wait()
    assert (ended.state, ended.exit_code) == ("failed", 7)
    assert "judge" in ended.reason and "[trainer] 100" in job.output()
    assert job.failure().hosts[0].last_lines == ("[judge] the cause",)


def test_the_others_are_stopped_when_a_leader_on_their_host_succeeds(cluster):
    server = "trap 'echo stopped; exit 3' TERM; touch up; while :; do sleep 0.1; done"
    roles = {
        "main": {"leader": True, "command": ["sh", "-c", "until [ -e up ]; do sleep 0.1; done"]},
        "server": {"command": ["sh", "-c", server]},
    }
    job = cluster.client.submit(roles=roles, budget="rl", folder=cluster.folder)
    assert job.wait().state == "succeeded" and "[server] stopped\n" in job.output()


@pytest.mark.parametrize("code", [0, 75])
def test_only_the_leader_is_warned_and_the_job_goes_on_in_another_run(cluster, tmp_path, code):
    wait = "while :; do sleep 0.1; done"
    save = f"echo > ask; until [ -e answer ]; do sleep 0.1; done; exit {code}"
    main = f"[ -e answer ] && exit; trap '{save}' TERM; {wait}"
    serve = "until [ -e ask ]; do sleep 0.1; done; touch answer"
    roles = {
        "main": {"leader": True, "command": ["sh", "-c", main]},
        "server": {"command": ["sh", "-c", f"trap 'exit 3' TERM; {serve}; {wait}"]},
    }
    terms = {"time_limit": "1h", "warn_before": "3598s", "budget": "rl", "folder": tmp_path}
    ended = cluster.client.submit(roles=roles, **terms).wait()
    assert (ended.state, [run.outcome for run in ended.runs]) == (
        "succeeded",
        ["warned", "finished"],
    )


def test_a_role_s_75_counts_though_another_has_died_of_the_signal_first(cluster, tmp_path):
    save = "while kill -0 $(cat pid); do sleep 0.1; done; exit 75"
    main = f"trap '{save}' TERM; until [ -s pid ]; do sleep 0.1; done; echo ready; sleep 1000"
    roles = {
        "main": {"leader": True, "command": ["sh", "-c", main]},
        "server": {"command": ["sh", "-c", "echo $$ > pid; exec sleep 1000"]},
    }
    job = cluster.client.submit(roles=roles, budget="rl", folder=tmp_path)
    wait_until(lambda: "ready" in job.output(), "both roles")
    job.cancel()
    assert job.wait().runs[0].exits[0].exit_code == 75


def test_an_endpoint_is_its_owners_alone(cluster):
    job = cluster.client.submit(["sleep", "1000"], endpoints="web", budget="rl", hold=True)
    token = cluster.tenure("token", "create", "stranger", "--budget", "rl").stdout.strip()
    env = {"TENURE_TOKEN": token, "TENURE_URL": cluster.url}
    env["TENURE_CA_FILE"] = str(cluster.folder / "self.pem")
    assert "endpoints" in cluster.refusal("endpoint", job.id, env=env)
    cluster.client.release(job.id)
    cluster.await_state(job.id, "running")
    placed = "decisions", "--json", "--job", job.id, "--type", "place"
    assert '"web"' in cluster.tenure(*placed).stdout
    assert '"web"' not in cluster.tenure(*placed, env=env).stdout
    job.cancel()


def test_what_a_job_waits_for_can_be_changed(cluster):
    job = cluster.submit("--budget", "rl", "--begin", "2h", "--", "true")
    assert "it is to begin in" in cluster.tenure("why", job).stdout
    follower = cluster.submit("--budget", "rl", "--after-start", job, "--", "true")
    assert "wait for itself" in cluster.refusal("change", job, "--after-ok", follower)
    cluster.tenure("change", job, "--begin", "0s")
    cluster.await_state(follower, "succeeded")
