"""Elastic pools with real agents: local ones, and ones that a site's commands start."""

import getpass
import os
import shutil

import pytest

from tenure.services.provider.local import ENTRY_POINT
from tests.support.live import TENURE, LiveCluster
from tests.support.waiting import PATIENCE_SECONDS, wait_until

GROW = f"""
echo "$TENURE_HOST" >> grown
until [ -e stocked ]; do sleep 0.05; done
{TENURE} agent --name "$TENURE_HOST" --pool "$TENURE_POOL" --pretend --gpus 8 --cpus 64 \
    > "$TENURE_HOST.log" 2>&1 &
"""
SHRINK = 'echo "$TENURE_HOST" >> shrunk'
UNTIL_FINISH = ["sh", "-c", "until [ -e finish ]; do sleep 0.05; done; echo $TENURE_HOST"]


def tier(name, grow=None, **keys):
    keys = {"name": f'"{name}"', "gpus": 8, "cpus": 64, "max_hosts": 1, "idle_after": 0.2} | keys
    keys |= {"grow": f"'''{grow}'''", "shrink": f"'{SHRINK}'"} if grow else {"provider": '"local"'}
    return "[[pools.cloud.tiers]]\n" + "".join(f"{key} = {keys[key]}\n" for key in keys)


@pytest.fixture
def elastic(new_cluster):
    """Makes a cluster without --pretend, so that its tiers' commands run."""

    def make(*tiers):
        cluster: LiveCluster = new_cluster()
        cluster.config_file.write_text("".join(tiers))
        cluster.flags += ["--config", cluster.config_file, "--no-local-host"]
        return cluster

    return make


def submit(cluster, command=UNTIL_FINISH):
    return cluster.client.submit(command, gpus=8, folder=cluster.folder)


def await_run(job, number=1):
    def host():
        view = job.status()
        return view.run == number and view.hosts

    return wait_until(host, f"run {number} of job {job.id}")[0]


def lines(cluster, name):
    path = cluster.folder / name
    return path.read_text().split() if path.exists() else []


def tiers_of(cluster):
    return {tier.name: tier for tier in cluster.client.pools()[0].tiers}


def await_empty(cluster):
    def is_empty():
        return not any(
            t.hosts or t.coming or t.being_given_back for t in tiers_of(cluster).values()
        )

    wait_until(is_empty, "every host to be given back")


def local_agents(cluster):
    return [each for each in cluster.processes() if ENTRY_POINT in each.cmdline()]


def test_two_tiers_grow_in_order_survive_a_crash_and_shrink_in_reverse(elastic):
    cluster = elastic(tier("owned", price=1), tier("spot", GROW, price=5)).start()
    first = submit(cluster)
    assert await_run(first) == "cloud-owned-1"
    (agent,) = local_agents(cluster)
    # An agent that is root runs no job as root.
    user = "nobody" if os.geteuid() == 0 else getpass.getuser()
    ends_if_moved = ["sh", "-c", "[ $TENURE_RUN = 2 ] || exec sleep 1000"]
    second = cluster.client.submit(ends_if_moved, gpus=8, min_runtime=1, folder="/", user=user)
    wait_until(lambda: lines(cluster, "grown"))

    cluster.kill()
    cluster.start()
    assert "waiting for cloud-spot-2" in cluster.tenure("pools").stdout
    (cluster.folder / "stocked").touch()
    assert await_run(second) == "cloud-spot-2"
    assert lines(cluster, "grown") == ["cloud-spot-2"] and local_agents(cluster) == [agent]

    # The first tier's host falls idle first, so it takes over the work, and the second's goes.
    (cluster.folder / "finish").touch()
    assert [job.wait(PATIENCE_SECONDS).state for job in (first, second)] == ["succeeded"] * 2
    await_empty(cluster)
    orders = [
        (d["type"], d["tier"]) for d in cluster.decisions() if d["type"] in ("grow", "shrink")
    ]
    assert orders == [("grow", "owned"), ("grow", "spot"), ("shrink", "spot"), ("shrink", "owned")]
    assert lines(cluster, "shrunk") == ["cloud-spot-2"]
    assert [token.role for token in cluster.client.tokens()] == ["admin"]
    assert cluster.client.pools()[0].spent > 0
    wait_until(lambda: len(cluster.processes()) == 1, "all but `tenure up` to end")
    assert "was given back" in (cluster.folder / "cloud-spot-2.log").read_text()
    cluster.tenure("audit", "verify")


def test_growth_skips_a_tier_with_no_stock_and_one_whose_host_never_joins(elastic):
    sold_out = tier("reserved", 'echo "none left for $TENURE_TOKEN"; exit 3')
    cluster = elastic(sold_out, tier("dud", "true", join_timeout=2), tier("spot")).start()
    job = submit(cluster, ["true"])
    assert list(job.wait(PATIENCE_SECONDS).runs[0].hosts) == ["cloud-spot-3"]
    await_empty(cluster)
    assert lines(cluster, "shrunk") == ["cloud-reserved-1", "cloud-dud-2"]
    shown = cluster.tenure("pools").stdout
    assert "exited with code 3: none left for [token]" in shown and "never joined" in shown
    cluster.tenure("audit", "verify")


def test_a_spot_notice_moves_the_work_and_ends_even_a_run_that_ignores_it(new_cluster):
    cluster = new_cluster(tier("spot", "touch bought") + tier("steady")).start()
    script = "trap 'touch warned' TERM; echo $$ >> started; while :; do sleep 0.05; done"
    job = submit(cluster, ["sh", "-c", script])
    (pid,) = wait_until(lambda: lines(cluster, "started"))
    own = {"TENURE_TOKEN": cluster.client.create_token("cloud-spot-1", role="agent").secret}
    output = cluster.tenure("reclaim", "cloud-spot-1", "--notice", "3s", env=own).stdout
    assert "cloud-spot-1 goes by" in output and "1 job" in output

    assert await_run(job, 2) == "cloud-steady-2"
    wait_until(lambda: not (cluster.home / "local-hosts" / "cloud-spot-1").exists())
    assert int(pid) not in [process.pid for process in cluster.processes()]
    assert (cluster.folder / "warned").exists() and not (cluster.folder / "bought").exists()
    assert "cloud-spot-1 was taken back" in tiers_of(cluster)["spot"].pause_reason
    cluster.tenure("audit", "verify")


def test_a_pretend_cluster_runs_no_command_of_a_tier_that_is_applied_later(new_cluster):
    cluster = new_cluster(tier("spot", "touch bought")).start()
    cluster.tenure("apply", cluster.config_file, "--yes")
    job = submit(cluster, ["true"])
    wait_until(lambda: job.status().runs or (cluster.folder / "bought").exists())
    assert not (cluster.folder / "bought").exists()
    await_empty(cluster)
    assert lines(cluster, "shrunk") == []


def test_a_local_agent_follows_its_cluster_to_another_port_and_ends_with_its_home(new_cluster):
    cluster = new_cluster(tier("owned", min_hosts=1)).start()
    job = submit(cluster)
    await_run(job)
    cluster.stop()
    cluster.start("--port", "0")
    (cluster.folder / "finish").touch()
    assert len(cluster.await_state(job.id, "succeeded")["runs"]) == 1
    assert len(local_agents(cluster)) == 1

    cluster.stop()
    shutil.rmtree(cluster.home)
    wait_until(lambda: not cluster.processes(), "the local agent to end")


def test_separate_services_grow_too(new_cluster):
    cluster = new_cluster()
    cluster.config_file.write_text(tier("owned"))
    cluster.spawn("serve", "decision", "--config", cluster.config_file).await_line()
    cluster.tenure("serve", "admin-token")
    cluster.spawn("serve", "api").await_line()
    assert await_run(submit(cluster)) == "cloud-owned-1"


@pytest.mark.parametrize("command", [["up"], ["serve", "decision"]])
def test_a_tier_with_no_commands_is_refused_at_the_start(new_cluster, command):
    cluster = new_cluster()
    cluster.config_file.write_text(tier("spot").replace('provider = "local"', ""))
    refusal = cluster.refusal(*command, "--config", cluster.config_file)
    assert "tier spot of pool cloud has no commands" in refusal
