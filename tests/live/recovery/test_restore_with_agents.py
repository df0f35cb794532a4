"""A backup is restored while agents and their runs are left as they were."""

import psutil
import pytest

from tests.support.live import pretend_config
from tests.support.servers import free_ports
from tests.support.waiting import wait_until

PRINTS_ITS_PID = "sh", "-c", "echo $$; exec sleep 1000"


def process_of(cluster, job):
    return psutil.Process(int(wait_until(lambda: cluster.output(job), f"job {job}'s pid")))


@pytest.mark.parametrize("agent_is_stopped", [False, True], ids=["running", "stopped"])
def test_nothing_that_an_agent_holds_is_credited_to_a_new_job(new_cluster, agent_is_stopped):
    flags = "--no-local-host", "--port", free_ports(1)
    old = new_cluster(flags=flags).start()
    login = "--url", old.url, "--token", old.token
    joining = "agent", "--pretend", "--name=node", "--cpus=8", *login
    (agent := old.spawn(*joining)).await_line()
    old.submit("--", "sh", "-c", 'echo "run $TENURE_RUN"; [ "$TENURE_RUN" = 2 ] || sleep 1000')
    wait_until(lambda: old.output(1), "job 1 to start")
    old.tenure("audit", "export", backup := old.folder / "backup.avro", "--store")
    unknown = process_of(old, old.submit("--", *PRINTS_ITS_PID))
    ended = old.submit("--", "sh", "-c", "echo old; until [ -e go ]; do sleep 0.05; done; exit 7")
    for _ in range(5):  # The agent then has seen steps past the restored journal's end.
        old.client.submit(["true"]).wait()
    old.stop()
    (old.folder / "go").touch()
    if agent_is_stopped:
        agent.stop()

    new = new_cluster(flags=flags)
    new.tenure("audit", "import", backup)
    new.start()
    jobs = [new.client.submit(["echo", "new"]) for _ in range(2)]
    assert jobs[-1].id == ended
    if agent_is_stopped:
        old.spawn(*joining)
    for job in jobs:
        assert new.await_state(job.id, "succeeded")["run"] == 1 and job.output() == "new\n"
    assert not unknown.is_running()
    new.await_state(1, "succeeded")
    assert new.output(1) == "run 1\nrun 2\n"
    new.tenure("audit", "verify")


def test_the_runs_of_the_old_home_end_once_it_is_stopped_and_the_new_one_starts(new_cluster):
    old = new_cluster(config := pretend_config()).start()
    old.tenure("audit", "export", backup := old.folder / "backup.avro", "--store")
    unknown = process_of(old, old.submit("--", *PRINTS_ITS_PID))

    trial = new_cluster(config)
    trial.tenure("audit", "import", backup)
    trial.start().stop()
    assert unknown.is_running()

    old.stop()
    new = new_cluster(config)
    new.tenure("audit", "import", backup)
    new.start()
    assert not unknown.is_running()


def test_output_that_was_not_restored_is_reported_as_gone(new_cluster):
    old = new_cluster(config := pretend_config()).start()
    old.tenure("run", "--", "echo", "lost")
    old.tenure("run", "--array", "0-1", "--", "echo", "lost")
    old.tenure("audit", "export", journal := old.folder / "journal.avro")

    new = new_cluster(config)
    new.tenure("audit", "import", journal)
    assert new.start().tenure("run", "--", "echo", "new").stdout == "new\n"
    for job in (1, 2):
        assert "restored with no store" in new.refusal("logs", job)
