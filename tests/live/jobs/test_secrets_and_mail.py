"""Secrets, keys and mail, through the commands that people type."""

import hashlib
import json
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.inboxes import mail_server
from tests.support.live import TENURE, LiveCluster, pretend_config
from tests.support.slurm import run_shell
from tests.support.waiting import wait_until

PRINT_DIGEST = ("sh", "-c", 'printf %s "$KEY" | sha256sum')


def digest(value):
    return hashlib.sha256(value.encode()).hexdigest()


@pytest.fixture(scope="module")
def box():
    with mail_server() as box:
        yield box


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, box):
    mail = f'[notifications]\nmail_server = "{box.address}"\nmail_from = "tenure@example.org"\n'
    folder, env = tmp_path_factory.mktemp("secrets"), {"TENURE_LOG_LEVEL": "debug"}
    with LiveCluster(folder, pretend_config() + mail, env=env) as cluster:
        yield cluster


def test_each_run_gets_the_value_of_its_start_and_nothing_else_holds_it(cluster):
    first, second = "first \N{SNOWMAN} $value", "-----BEGIN\nsecond value\n"
    cluster.tenure("secret", "set", "KEY", typed=f"\N{BOM}{first}\r\n")
    # The job that it submits stores its environment, and must not inherit the secret.
    script = f"{PRINT_DIGEST[2]}; tenure submit --hold -- true; echo ready; exec sleep 1000"
    path = {"PATH": f"{Path(TENURE).parent}:{cluster.env['PATH']}"}
    job = cluster.submit("--secret", "KEY", "--", "sh", "-c", script, env=path | {"KEY": first})
    wait_until(lambda: "ready" in cluster.output(job))
    assert digest(first) in cluster.output(job)
    assert digest(first) in cluster.tenure("exec", job, "--", *PRINT_DIGEST).stdout

    seen = [
        json.dumps(cluster.job(job), ensure_ascii=False),
        cluster.tenure("secret", "list").stdout,
    ]
    for process in cluster.processes():
        with suppress(psutil.Error):
            seen += process.cmdline()
    files = [file for file in cluster.folder.rglob("*") if file.is_file()]
    assert cluster.home / "log.db" in files
    assert not any("$value" in text for text in seen)
    assert [file for file in files if b"$value" in file.read_bytes()] == []

    cluster.client.set_secret("KEY", second)
    cluster.client.requeue(job)
    wait_until(lambda: digest(second) in cluster.output(job))

    cluster.client.remove_secret("KEY")
    cluster.client.requeue(job)
    wait_until(lambda: cluster.client.job(job).reason.startswith("held, as its secret"))
    assert "Released: 1 job" in cluster.tenure("secret", "set", "KEY", typed="third").stdout
    wait_until(lambda: digest("third") in cluster.output(job))
    for each in cluster.client.jobs():
        cluster.client.cancel(each.id)
    assert cluster.client.wait(job).state == "cancelled"
    cluster.client.remove_secret("KEY")
    cluster.tenure("audit", "verify")


def test_a_failed_sbatch_array_makes_one_mail(cluster, box):
    cluster.tenure("notify", "set", "--mail", "me@example.org")
    cluster.tenure("slurm", "install", cluster.folder / "bin")
    line = "bin/sbatch --array=1-3 --wrap 'echo no data >&2; exit 3'"
    assert "Submitted" in run_shell(line, cluster.folder, cluster.env)
    wait_until(lambda: box.mails)
    cluster.stop()
    cluster.start()
    cluster.submit("--name", "the last", "--", "false")
    wait_until(lambda: box.about("the last"))
    mail, _ = box.mails
    assert "3 failed. Failed: 1-3." in mail.body and "    no data" in mail.body


def test_a_backup_is_restored_with_the_key_and_without_it(cluster, new_cluster):
    cluster.client.set_secret("KEY", "in the backup", budget="lab")  # which the job does not name
    needy = cluster.client.submit(PRINT_DIGEST, secrets=["KEY"], hold=True).id
    plain = cluster.client.submit(["printenv", "A"], environment={"A": "kept"}, hold=True).id
    assert "Encrypted 1 value" in cluster.tenure("key", "rotate").stdout
    backup = cluster.folder / "backup.avro"
    assert "secrets.key" in cluster.tenure("audit", "export", backup, "--store").stdout

    keyless = new_cluster(pretend_config())
    said = keyless.tenure("audit", "import", backup).stdout
    assert f"These jobs need `tenure secret set KEY`: {needy}\n" in said
    keyless.start().client.release(plain)
    assert keyless.client.wait(plain).state == "succeeded" and keyless.output(plain) == "kept\n"

    whole = new_cluster(pretend_config())
    whole.home.mkdir()
    shutil.copy(cluster.home / "secrets.key", whole.home)
    assert "could not be restored" not in whole.tenure("audit", "import", backup).stdout
    whole.tenure("key", "add", "--key-file", own := whole.folder / "own.key")
    whole.start("--key-file", own).client.release(needy)
    whole.client.wait(needy)
    assert digest("in the backup") in whole.output(needy)

    whole.stop()
    own.unlink()
    assert "own.key" in whole.refusal("up", *whole.flags)
