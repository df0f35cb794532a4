"""A job runs as its owner's account or is refused, unless a team has chosen to share one."""

import getpass
import os
import tempfile
from pathlib import Path

import pytest

from tenure.services.client.endpoint import EndpointFinder
from tests.support.live import LiveCluster, pretend_config

IS_ROOT = os.geteuid() == 0
TIER = '[[pools.cloud.tiers]]\nname = "spot"\ngpus = 8\nmax_hosts = 1\nprovider = "local"\n'
HOSTS = {"this machine": None, "pretend": pretend_config(), "local tier": TIER}


def token_of(cluster, user):
    return {"TENURE_TOKEN": cluster.tenure("token", "create", user).stdout.strip()}


def read_admin_token_as(cluster, user):
    command = "run", "--", "sh", "-c", f"id -un; cat {cluster.home}/token"
    return cluster.tenure(*command, check=False, cwd="/", env=token_of(cluster, user))


@pytest.mark.parametrize("config", HOSTS.values(), ids=HOSTS)
def test_other_peoples_jobs_never_run_as_the_account_that_started_the_cluster(new_cluster, config):
    cluster = new_cluster(config, shared_account=False).start()
    stranger = read_admin_token_as(cluster, "no-such-account")
    assert "--shared-account" in stranger.stderr and not cluster.client.jobs(all=True)
    known = read_admin_token_as(cluster, "nobody")
    assert cluster.token not in known.stdout + known.stderr
    assert known.stdout == "nobody\n" if IS_ROOT else "--shared-account" in known.stderr
    assert cluster.tenure("run", "--", "id", "-un").stdout.strip() == getpass.getuser()


def test_a_team_that_trusts_each_other_shares_that_account(new_cluster):
    cluster = new_cluster(pretend_config(), shared_account=False).start("--shared-account")
    assert read_admin_token_as(cluster, "no-such-account").stdout.split()[0] == getpass.getuser()


def test_a_job_goes_only_to_hosts_that_can_run_it_as_its_owner(new_cluster):
    """A root agent takes no job of root's, and any other agent only those of its own account."""
    cluster = new_cluster(flags=["--no-local-host"], shared_account=False).start()
    agent = "agent", "--pretend", "--url", cluster.url
    owner = token_of(cluster, "root" if IS_ROOT else "nobody")
    own = {"TENURE_TOKEN": cluster.token}
    cluster.spawn(*agent, "--name", "strict", "--cpus", 8, env=own).await_line()
    assert "as the account" in cluster.refusal("submit", "--", "true", env=owner)
    cluster.spawn(*agent, "--name", "shared", "--shared-account", env=own).await_line()
    for _ in range(2):
        job = cluster.client.wait(cluster.submit("--", "true", env=owner))
        assert (job.state, [tuple(run.hosts) for run in job.runs]) == ("succeeded", [("shared",)])


def test_jobs_may_lock_all_the_memory_that_the_agent_can_grant_and_doctor_says_how_much(
    new_cluster,
):
    low, high = 32 * 1024, 64 * 1024
    cluster = new_cluster(pretend_config(), wrapper=["prlimit", f"--memlock={low}:{high}"]).start()
    limit = cluster.tenure("run", "--", "sh", "-c", "ulimit -l").stdout.strip()
    report = cluster.tenure("doctor", check=False).stdout
    assert limit in ("unlimited", "64")  # Only an agent with CAP_SYS_RESOURCE gets the first.
    assert ("can lock any amount" if limit == "unlimited" else "can lock only 64 KiB") in report


def test_no_sign_in_link_goes_to_a_log_that_other_accounts_can_read():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        readable = ["sh", "-c", 'chmod 644 /proc/$$/fd/1; exec "$@"', "sh"]
        with LiveCluster(Path(folder), flags=["--no-local-host"], wrapper=readable) as cluster:
            assert "`tenure dashboard`" in cluster.up.await_line("Others may read")
            assert "sign-in" not in cluster.up.output


def test_a_login_on_loopback_records_the_servers_account(new_cluster, empty_home):
    cluster = new_cluster(pretend_config()).start()
    personal = {"TENURE_HOME": str(empty_home)}
    cluster.tenure("login", cluster.url, env=personal, typed=cluster.token)
    assert EndpointFinder(None, None, None).endpoint().server_uid == os.geteuid()
    cluster.tenure("logout", env=personal)
    assert not any(each.is_file() for each in empty_home.iterdir())
