"""An interrupted job continues in a new run, and never beside the old one."""

import signal

from tests.support.live import pretend_config
from tests.support.waiting import wait_until

# As Lightning does, it exits with 0 on SIGTERM. Its second run has nothing left to do.
EXITS_ON_SIGTERM = """
[ $TENURE_RUN = 2 ] && exec echo finished
trap 'echo saved; exit 0' TERM
sleep 1000 & wait
"""
# Only a kill ends the first run. The second notes whether the first still has the lock.
HOLDS_A_LOCK = """
trap '' TERM
exec 9> lock
flock --nonblock 9 || touch overlapped
touch run-$TENURE_RUN
[ $TENURE_RUN = 2 ] || exec sleep 1000
"""


def test_a_run_that_exits_on_its_warning_goes_on_in_another(new_cluster):
    cluster = new_cluster(pretend_config()).start()
    terms = "--time-limit", "1h", "--warn-before", "3597s"
    done = cluster.tenure("run", *terms, "--", "sh", "-c", EXITS_ON_SIGTERM)
    assert done.stdout.split() == ["saved", "finished"]
    assert [run["outcome"] for run in cluster.job(1)["runs"]] == ["warned", "finished"]


def test_a_job_whose_agent_is_stopped_never_runs_twice_at_once(new_cluster):
    cluster = new_cluster()
    cluster.config_file.write_text('[policy]\nhost_lost_after = "3s"\n')
    cluster.start("--config", cluster.config_file, "--no-local-host")

    def join(name):
        token = cluster.tenure("token", "create", "--host", name).stdout.strip()
        flags = "--pretend", "--gpus", 1, "--state", cluster.home / name, "--shared-account"
        agent = cluster.spawn(
            "agent", "--name", name, *flags, "--url", cluster.url, "--token", token
        )
        agent.await_line()
        return agent

    first = join("first")
    job = cluster.submit("--", "sh", "-c", HOLDS_A_LOCK)
    wait_until((cluster.folder / "run-1").exists, "the job to start")
    join("second")
    first.process.send_signal(signal.SIGSTOP)
    assert len(cluster.await_state(job, "succeeded")["runs"]) == 2
    assert not (cluster.folder / "overlapped").exists()

    assert list(cluster.folder.glob(".tenure-fence-*"))
    first.process.send_signal(signal.SIGCONT)
    wait_until(lambda: not list(cluster.folder.glob(".tenure-fence-*")), "the marker to go")
    cluster.tenure("audit", "verify")
