"""Roles, a snapshot, a secret, ssh and results together, in a job of the account `nobody`."""

import subprocess
import tempfile
from pathlib import Path

from tests.live.interactive.test_ssh import FETCH, Laptop
from tests.support.live import LiveCluster, pretend_config
from tests.support.network import certify
from tests.support.servers import free_ports

JOB_FILE = """
name = "ppo"
command = ["sleep", "1000"]
[roles.trainer]
leader = true
gpus = 8
[roles.rollout]
gpus = 8
"""


def test_ssh_and_scp_act_as_the_job_s_account(tmp_path):
    path = subprocess.check_output([FETCH], text=True).strip()
    flags = "--port", free_ports(1), "--tls-cert", "self.pem", "--tls-key", "self.key"
    options = {"flags": flags, "env": {"PATH": path}, "shared_account": False}
    head = LiveCluster(tmp_path / "head", pretend_config(2), **options)
    head.path = path
    address = "-addext", "subjectAltName=IP:127.0.0.1"
    certify(head.folder, "self", *address, "-addext", "keyUsage=digitalSignature,keyCertSign")
    with head, tempfile.NamedTemporaryFile(dir="/tmp") as of_root:
        laptop, code = Laptop(head, "nobody"), tmp_path / "code"
        code.mkdir()
        Path(code, "job.toml").write_text(JOB_FILE)
        laptop.tenure("secret", "set", "KEY", typed="hush")
        flags = "--file", "job.toml", "--snapshot", "--clean-env", "--secret", "KEY"
        head.await_state(job := laptop.submit(*flags, cwd=code), "running")

        rollout = "ppo+rollout.tenure"
        assert laptop.quietly("ssh", rollout, "echo $(id -un) $KEY *") == "nobody hush job.toml"
        assert laptop.quietly("ssh", "-tt", rollout, "stat -c %U $(tty)") == "nobody"
        laptop.quietly("scp", code / "job.toml", f"{rollout}:../results/by-scp")
        laptop.quietly("rsync", code / "job.toml", "ppo.tenure:../results/by-rsync")
        assert laptop.quietly("ssh", rollout, "stat -c %U $TENURE_RESULTS/by-scp") == "nobody"
        assert "Permission denied" in laptop.refused("scp", f"{rollout}:{of_root.name}", ".")

        laptop.tenure("cancel", job)
        head.client.wait(job)
        laptop.tenure("fetch", "ppo", tmp_path / "out")
        assert {each.name for each in Path(tmp_path, "out").iterdir()} == {"by-scp", "by-rsync"}
