"""A backup is restored in full, and a cluster moves from the embedded log to Kafka."""

import json

from tests.support.live import pretend_config
from tests.support.waiting import wait_until

CONFIG = pretend_config(budgets={"a": 1, "b": 1})
GATE = "echo started; until [ -e go ]; do sleep 0.05; done; echo ended; exit 5"


def history(cluster):
    """The facts about job 1, which has ended, and its budget, that a restore must keep."""
    budget = next(each for each in cluster.json("budgets") if each["name"] == "a")
    return {
        "job": cluster.job(1),
        "output": cluster.tenure("logs", 1).stdout,
        "story": cluster.json("audit", "job", 1),
        "used": budget["used_gpu_seconds"],
    }


def start_with_a_history(cluster):
    """Return the environment of a researcher in budget b."""
    cluster.start()
    cluster.tenure("run", "--budget", "a", "--gpus", 8, "--key", "first", "--", "echo", "first")
    return {"TENURE_TOKEN": cluster.tenure("token", "create", "ada", "--budget", "b").stdout}


def test_a_backup_of_a_running_cluster_restores_jobs_tokens_environments_and_output(new_cluster):
    old = new_cluster(CONFIG)
    ada = start_with_a_history(old)
    old.tenure("drain", "h-1")
    queued = old.submit("--", "sh", "-c", "echo $SECRET", env=ada | {"SECRET": "kept"})
    before, backup = history(old), old.folder / "backup.avro"
    head = old.json("audit", "export", backup, "--store")["head"]
    old.kill()

    new = new_cluster(CONFIG)
    new.tenure("audit", "import", backup, "--head", head)
    new.start()
    assert history(new) == before
    new.tenure("undrain", "h-1")
    new.tenure("wait", queued, env=ada)
    assert new.tenure("logs", queued, env=ada).stdout == "kept\n"
    new.tenure("audit", "verify", "--head", head)

    by_the_api = {"TENURE_HOME": str(new.folder / "none"), "TENURE_URL": new.url}
    assert "auditor" in new.refusal("audit", "verify", env=by_the_api | ada)
    auditor = {"TENURE_TOKEN": new.tenure("token", "create", "eve", "--role", "auditor").stdout}
    new.tenure("audit", "verify", "--head", head, env=by_the_api | auditor)


def test_a_cluster_moved_to_kafka_keeps_its_jobs_usage_and_history(new_cluster, kafka, postgres):
    cluster = new_cluster(CONFIG)
    ada = start_with_a_history(cluster)
    running = cluster.submit("--gpus", 8, "--", "sh", "-c", GATE, env=ada)
    wait_until(lambda: cluster.output(running), "the job's output")
    cluster.tenure("audit", "export", "early.avro")
    queued = cluster.submit(
        "--gpus", 8, "--", "sh", "-c", "echo $SECRET", env=ada | {"SECRET": "s"}
    )
    before, decisions = history(cluster), cluster.decisions()
    assert before["used"] > 0
    cluster.stop()

    new_storage = "--kafka", kafka.bootstrap, "--database", postgres
    login = {"TENURE_KAFKA_PREFIX": kafka.prefix, "TENURE_KAFKA_TIMEOUT": "60"}
    assert "tenure audit import" in cluster.refusal("up", *new_storage, env=login)
    assert "Export it again" in cluster.refusal(
        "audit", "import", "early.avro", *new_storage, env=login
    )
    cluster.tenure("audit", "export", "all.avro", "--store")
    imported = cluster.tenure("audit", "import", "all.avro", *new_storage, "--json", env=login)
    for file in cluster.home.glob("*.db*"):
        file.unlink()

    cluster.start()  # The home remembers where its cluster now is.
    assert history(cluster) == before
    assert cluster.decisions()[: len(decisions)] == decisions
    assert (
        cluster.submit("--budget", "a", "--gpus", 8, "--key", "first", "--", "echo", "first") == 1
    )
    (cluster.folder / "go").touch()
    cluster.tenure("wait", queued, env=ada)
    assert [cluster.output(job) for job in (running, queued)] == ["started\nended\n", "s\n"]
    assert (cluster.job(running)["exit_code"], len(cluster.job(running)["runs"])) == (5, 1)
    assert [job["id"] for job in cluster.json("jobs", "--all")] == [1, running, queued]
    cluster.tenure("audit", "verify", "--head", json.loads(imported.stdout)["head"])


def test_a_new_home_changes_nothing_of_a_cluster_that_it_is_pointed_at_by_mistake(
    new_cluster, kafka, postgres
):
    login = {"TENURE_KAFKA_PREFIX": kafka.prefix, "TENURE_KAFKA_TIMEOUT": "60"}
    first = new_cluster(
        CONFIG, flags=("--kafka", kafka.bootstrap, "--database", postgres), env=login
    )
    start_with_a_history(first)
    tokens = [token.id for token in first.client.tokens(ended=True)]
    budgets = [budget["name"] for budget in first.json("budgets")]

    second = new_cluster()
    (second.folder / "other.toml").write_text("[budgets]\nother = 1\n")
    up = "up", "--no-local-host", "--config", "other.toml", "--kafka", kafka.bootstrap
    assert "holds a cluster already" in second.refusal(*up, env=login)
    third = new_cluster()
    assert "belongs to another cluster" in third.refusal("up", "--database", postgres)

    assert [token.id for token in first.client.tokens(ended=True)] == tokens
    assert [budget["name"] for budget in first.json("budgets")] == budgets


def test_no_new_job_inherits_the_output_or_credential_of_one_after_the_backup(new_cluster):
    old, print_token = new_cluster(CONFIG).start(), "echo $TENURE_RUN_TOKEN; exec sleep 1000"
    step = old.json("audit", "verify")["steps"]
    job = old.submit("--", "sh", "-c", print_token)
    credential = wait_until(lambda: old.output(job), "the old job's output")
    old.tenure("audit", "export", backup := old.folder / "backup.avro", "--store", "--step", step)

    new = new_cluster(CONFIG)
    new.tenure("audit", "import", backup)
    assert new.start().submit("--", "sh", "-c", print_token) == job
    own = wait_until(lambda: new.output(job), "the new job's output")
    assert own != credential
    new.tenure("job", job, env={"TENURE_TOKEN": own})
    assert "credential" in new.refusal("job", job, env={"TENURE_TOKEN": credential})
