"""Gangs, drains and removals on pretend hosts."""

from tests.support.live import pretend_config
from tests.support.waiting import wait_until

SHOW = "echo $TENURE_HOST_RANK $TENURE_HOST_COUNT $TENURE_HOST $CUDA_VISIBLE_DEVICES"


def states(cluster):
    return {host["name"]: host["state"] for host in cluster.json("hosts")}


def test_a_gang_runs_on_all_of_its_hosts_at_once_and_each_knows_its_rank(new_cluster):
    cluster = new_cluster(pretend_config(hosts=3)).start()
    # No rank can end before it has seen all three start.
    script = f"{SHOW} >> ranks; until [ $(wc -l < ranks) = 3 ]; do sleep 0.05; done"
    cluster.tenure("run", "--gpus", 24, "--", "sh", "-c", script)

    (run,) = cluster.job(1)["runs"]
    assert run["hosts"] == {f"h-{number}": list(range(8)) for number in (1, 2, 3)}
    assert sorted((cluster.folder / "ranks").read_text().splitlines()) == [
        f"{rank} 3 {host} 0,1,2,3,4,5,6,7" for rank, host in enumerate(run["hosts"])
    ]

    script = "[ $TENURE_HOST_RANK = 1 ] && exit 7; sleep 1000"
    assert (
        cluster.tenure("run", "--gpus", 16, "--", "sh", "-c", script, check=False).returncode == 7
    )


def test_a_drain_waits_for_protection_and_an_undrain_gives_the_host_back(new_cluster):
    cluster = new_cluster(pretend_config(hosts=2)).start()
    safe = cluster.submit("--gpus", 8, "--min-runtime", "1h", "--", "sleep", "1000")
    brief = cluster.submit("--gpus", 8, "--min-runtime", "1s", "--", "sleep", "1000")
    ((safe_host,), (brief_host,)) = (
        cluster.await_state(job, "running")["runs"][0]["hosts"] for job in (safe, brief)
    )

    for host in (safe_host, brief_host):
        cluster.tenure("drain", host)
    cluster.await_state(brief, "queued")
    assert states(cluster) == {safe_host: "draining", brief_host: "drained"}

    cluster.tenure("undrain", brief_host)
    wait_until(lambda: len(cluster.job(brief)["runs"]) == 2, "the job's second run")
    assert states(cluster) == {safe_host: "draining", brief_host: "ready"}
    assert [run["end"] for run in cluster.job(safe)["runs"]] == [None]


def test_a_retired_host_is_removed_once_it_is_lost_and_may_join_again(new_cluster):
    cluster = new_cluster(pretend_config(host_lost_after="3s")).start()
    token = cluster.tenure("token", "create", "--host", "old").stdout.strip()
    agent = "agent", "--name=old", "--pretend", "--gpus=8", "--url", cluster.url, "--token", token
    service = cluster.spawn(*agent)
    service.await_line()
    assert "old is not lost" in cluster.refusal("hosts", "remove", "old")

    service.stop()
    wait_until(lambda: states(cluster)["old"] == "lost", "the host to be lost")
    assert cluster.tenure("hosts", "remove", "old", "--reason", "sold").stdout == "old is removed\n"
    assert list(states(cluster)) == ["h-1"]
    assert "there is no host 'old'" in cluster.refusal("hosts", "remove", "old")
    (removal,) = (each for each in cluster.decisions() if each["type"] == "remove_host")
    assert removal["reason"].endswith("sold")

    cluster.spawn(*agent).await_line()
    assert "old" in states(cluster)
    cluster.tenure("audit", "verify")
