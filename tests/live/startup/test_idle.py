"""An idle cluster shows that it is alive without adding to its history."""

import sqlite3
from contextlib import closing

from tenure.streams.topics import Topic
from tests.support.live import pretend_config
from tests.support.waiting import wait_until


def records_in(cluster, topic):
    with closing(sqlite3.connect(cluster.home / "log.db")) as log:
        return log.execute("SELECT count(*) FROM records WHERE topic = ?", [topic]).fetchone()[0]


def test_heartbeats_go_on_and_the_journal_does_not_grow(new_cluster):
    # With so short a window, a periodic step would be written many times during this test.
    cluster = new_cluster(pretend_config(window="2s")).start()
    cluster.tenure("run", "--gpus", "1", "--", "true")
    steps, beats = records_in(cluster, Topic.JOURNAL), records_in(cluster, Topic.USAGE)
    wait_until(lambda: records_in(cluster, Topic.USAGE) >= beats + 2, "two more heartbeats")
    assert records_in(cluster, Topic.JOURNAL) == steps
