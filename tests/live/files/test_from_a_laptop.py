"""Over TLS, from a client whose files no host can see, to a host that runs jobs as their owners."""

import getpass
import os

from tests.support.files import commit_files, files_in, write_files
from tests.support.network import certify
from tests.support.waiting import wait_until

OWNER = "nobody" if os.geteuid() == 0 else getpass.getuser()  # A root agent runs jobs as owners.
CONFIG = "[budgets]\na = 1\nb = 1\n[policy]\ndebug_lane = false\n"
TRAINER = """
echo "{version} code, run $TENURE_RUN, seed $SEED$ON_LAPTOP, as $(id -un)" >> "$TENURE_RESULTS/log"
echo "$API_KEY" >> "$TENURE_RESULTS/keys"
[ "$TENURE_RUN" != 1 ] || {{ echo training; exec sleep 1000; }}
"""


def in_private_mount(disk, path):
    """A wrapper whose commands start in `path`, where they alone see the files of `disk`."""
    path.mkdir()
    line = 'mount --bind "$1" "$2" && cd "$2" && shift 2 && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", line, "sh", disk, path]


def test_a_preempted_job_finishes_on_its_first_code_and_its_results_come_home(
    new_cluster, tmp_path
):
    head = new_cluster(shared_account=False)
    head.config_file.write_text(CONFIG)
    certify(head.folder, "head", "-addext", "subjectAltName=IP:127.0.0.1")
    tls = "--tls-cert", "head.pem", "--tls-key", "head.key"
    head.start("--config", head.config_file, "--no-local-host", *tls)

    def elsewhere(token, **options):
        env = {"TENURE_URL": head.url, "TENURE_TOKEN": token.secret, "ON_LAPTOP": "yes"}
        env["TENURE_CA_FILE"] = str(head.folder / "head.pem")
        return new_cluster(env=env, shared_account=False, **options)

    node = elsewhere(head.client.create_token("node-1", role="agent"))
    agent = node.spawn("agent", "--name", "node-1", "--pretend", "--gpus", 8)
    disk, project = tmp_path / "disk", tmp_path / "project"
    commit = commit_files(disk, {"train.sh": TRAINER.format(version="first")})
    token = head.client.create_token(OWNER, budgets=["a", "b"])
    laptop = elsewhere(token, wrapper=in_private_mount(disk, project))
    agent.await_line()

    laptop.tenure("secret", "set", "API_KEY", typed="hush\n")
    flags = "--snapshot", "--clean-env", "--env", "SEED=7", "--secret", "API_KEY"
    flags += "--budget", "a", "--min-runtime", 0
    job = laptop.submit(*flags, "--suspend", "never", "--gpus", 8, "--", "sh", "train.sh")
    wait_until(lambda: "training" in head.output(job), "the first run")
    write_files(disk, {"train.sh": TRAINER.format(version="edited")})
    laptop.submit("--budget", "b", "--gpus", 8, "--folder", "/", "--", "true")
    laptop.tenure("wait", job)
    laptop.tenure("fetch", job, "results")

    ended = head.client.job(job)
    assert [run.outcome for run in ended.runs] == ["preempted", "finished"]
    assert (ended.options.commit, ended.folder) == (commit, str(project))
    assert head.url.startswith("https://") and files_in(project) == {}
    lines = (f"first code, run {run}, seed 7, as {OWNER}\n" for run in (1, 2))
    assert files_in(disk / "results") == {"log": "".join(lines), "keys": "hush\nhush\n"}
