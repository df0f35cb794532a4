"""`tenure agent`, as an administrator would use it."""

import getpass
import os
import signal
from pathlib import Path

import pytest

from tenure import Client
from tenure.services.cli.main import main
from tests.support.agent.rig import alive, kill_processes_in
from tests.support.live import LiveCluster
from tests.support.waiting import wait_until

# An agent that is root runs nothing for root.
OWNER = "nobody" if os.geteuid() == 0 else getpass.getuser()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with LiveCluster(folder, flags=["--no-local-host"], shared_account=False) as cluster:
        yield cluster
    kill_processes_in(folder)


def test_a_host_joins_and_its_job_outlives_the_agents_process_group(cluster):
    token_file = cluster.folder / "token.txt"
    token = cluster.tenure("token", "create", "--host", "node-1").stdout
    token_file.write_text(token, encoding="utf-16", newline="\r\n")
    command = "agent", "--url", cluster.url, "--token-file", token_file, "--name", "node-1"
    agent = cluster.spawn(*command)
    assert agent.await_line().startswith("ready: node-1 has joined with")
    assert ("its owner's account" if os.geteuid() == 0 else f"account {OWNER} run") in agent.output
    assert "another agent is using" in cluster.refusal(*command)

    owner = {"TENURE_TOKEN": cluster.tenure("token", "create", OWNER, "--budget", "default").stdout}
    script = "echo $$ $(id -un); exec sleep 1000"
    job = cluster.submit("--", "sh", "-c", script, env=owner, cwd="/")
    pid, account = wait_until(lambda: cluster.output(job)).split()
    assert account == OWNER
    for how in (signal.SIGINT, signal.SIGKILL):
        os.killpg(agent.process.pid, how)
        agent.process.wait()
        assert "Traceback" not in agent.output
        agent = cluster.spawn(*command)
        agent.await_line()
        assert alive(int(pid))
    cluster.tenure("cancel", job)
    assert len(cluster.await_state(job, "cancelled")["runs"]) == 1 and not alive(int(pid))


def test_a_pretend_host_is_what_its_flags_say_and_a_job_over_its_memory_fails(cluster):
    token = cluster.tenure("token", "create", "--host", "node-2").stdout.strip()
    agent = cluster.spawn(
        *("agent", "--url", cluster.url, "--token", token, "--name", "node-2", "--pretend"),
        *("--gpus", "2", "--cpus", "16", "--gpu-memory", "40G", "--memory", "64G"),
        *("--label", "rack=r7", "--device", "fpga:b,model=u250", "--device", "fpga:a"),
    )
    assert agent.await_line().startswith("ready: node-2 has joined with 2 GPUs")
    shown = Path(f"/proc/{agent.process.pid}/cmdline").read_text()
    assert "node-2" in shown and token not in shown
    token = cluster.tenure("token", "create", OWNER, "--budget", "default").stdout.strip()
    script = "echo $TENURE_FPGA_IDS $TENURE_GPU_PART $TENURE_GPU_MEMORY_MIB; "
    script += "(head -c 100000000 /dev/zero; sleep 1000) | tail"
    job = Client(cluster.url, token).submit(
        ["sh", "-c", script], gpu_memory="10G", gpus=1, memory="50M", devices=["fpga:2"], folder="/"
    )
    ended = cluster.await_state(str(job.id), "failed")
    assert (len(ended["runs"]), ended["exit_code"]) == (1, 137)
    assert "MiB of memory, over its 50 MiB" in ended["reason"]
    assert cluster.output(str(job.id)).startswith("a,b 0.25 10240\n")


def test_a_token_that_the_cluster_does_not_know_ends_the_agent(cluster):
    message = cluster.refusal("agent", "--url", cluster.url, "--token", "made-up", "--name", "h")
    assert message.startswith("error:") and "token" in message and "made-up" not in message


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--token t", "--url"),
        ("--url {url}", "there is no token"),
        ("--url {url} --token-file absent", "cannot read absent"),
        ("--url {url} --token-file notes", "a token and nothing else"),
        ("--url 127.0.0.1:1 --token t", "https://"),
        ("--url {url} --token t --name ../up", "not a host name"),
        ("--url {url} --token t --state notes/below", "cannot use the state folder"),
        ("--url {secure} --token t --ca-file notes", "cannot read a certificate"),
        ("--url {url} --token t --kafka nowhere", "HOST:PORT"),
        ("--url {url} --token t --pool a/b", "not a pool name"),
        ("--url {url} --token t --label =r7", "is not a label"),
        ("--url {url} --token t --label rack=r7,row=2", "one at a time"),
        ("--url {url} --token t --label rack=r7 --label rack=r8", "two values"),
        ("--url {url} --token t --device fpga", "needs a name and an id"),
        ("--url {url} --token t --device fpga:0 --device fpga:0", "given twice"),
        ("--url {url} --token t --device fpga:0,path=notes", "not a device file"),
        ("--url {url} --token t --cpus-aside -1", "CPUs aside"),
        ("--url {url} --token t --memory 64", "--memory: '64' is not a size"),
        ("--url {url} --token t --address http://a", "not a name or IP address"),
        ("--url {url} --token t --gpu-memory 80G", "Add --pretend"),
        ("--url {url} --token t --pretend --gpus -1", "-1 GPUs"),
        ("--url {url} --token t --cgroup .", "no tree of cgroup v2"),
    ],
)
def test_a_mistake_is_named(cluster, flags, says, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENURE_HOME", str(tmp_path))
    for name in ("TENURE_URL", "TENURE_TOKEN", "TENURE_CA_FILE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "notes").write_text("the token is: t\n")
    flags = flags.format(url=cluster.url, secure=cluster.url.replace("http:", "https:"))
    assert main(["agent", *flags.split()]) == 1
    assert says in capsys.readouterr().err
