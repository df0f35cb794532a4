"""`tenure serve` and `tenure rebuild` on the embedded log. tests/failover has them on Kafka."""

import sqlite3
from contextlib import closing

from tests.support.live import pretend_config
from tests.support.waiting import wait_until


def test_separate_services_carry_on_where_up_left_off(new_cluster):
    cluster = new_cluster(pretend_config()).start()
    cluster.tenure("run", "--", "echo", "before")
    cluster.stop()

    cluster.config_file.write_text(pretend_config(budgets={"lab": 1, "guests": 1}))
    commands = ("decision", "--config", cluster.config_file), ("processor",), ("api",)
    services = [cluster.spawn("serve", *command) for command in commands]
    for service in services:
        service.await_line()
    assert "already running" in cluster.refusal("serve", "decision")
    assert cluster.tenure("serve", "admin-token").stdout.strip() == cluster.token

    cluster.tenure("apply", cluster.config_file, "--yes")
    job = cluster.submit("--budget", "guests", "--", "true")
    cluster.tenure("cancel", job)
    assert [each["id"] for each in cluster.json("jobs", "--all")] == [1, job]
    assert cluster.tenure("logs", 1).stdout == "before\n"
    assert [service.stop() for service in services] == [0, 0, 0]


def test_a_rebuild_repairs_the_tables_of_a_running_cluster_and_keeps_its_store(new_cluster):
    cluster = new_cluster(pretend_config()).start()
    cluster.tenure("run", "--", "echo", "kept")

    def sql(statement):
        with closing(sqlite3.connect(cluster.home / "tenure.db", timeout=60)) as database, database:
            return database.execute(statement).fetchall()

    wait_until(lambda: sql("SELECT 1 FROM jobs WHERE state = 'succeeded'"), "the job's row")
    before = sql("SELECT * FROM jobs")
    sql("UPDATE jobs SET state = 'failed'")
    assert "Rebuilt the tables" in cluster.tenure("rebuild").stdout
    assert sql("SELECT * FROM jobs") == before
    assert cluster.tenure("logs", 1).stdout == "kept\n"

    cluster.tenure("run", "--", "true")
    wait_until(lambda: len(sql("SELECT 1 FROM jobs")) == 2, "the next job's row")
