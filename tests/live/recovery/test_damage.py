"""A failing processor, a damaged database or a broken step is reported, and all else goes on."""

import json
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing

from tests.support.live import pretend_config
from tests.support.other_releases import altered
from tests.support.storage.damage import corrupt_page
from tests.support.waiting import wait_until

CONFIG = pretend_config()
SHORT_TIMEOUTS = (
    "import tenure.services.api.monitoring.lag as l; l.LIMIT_SECONDS = 2",
    "import tenure.services.api.replica.follower as f; f.TIMEOUT_SECONDS = 2",
)
# This makes the processor fail for as long as the file `bug` is there.
BUG = """
import os, tenure.projections.sql.rows as r
def job_row(job, real=r.job_row):
    return {}["secret"] if os.path.exists("bug") else real(job)
r.job_row = job_row
"""


def faults(cluster):
    try:
        return json.load(urllib.request.urlopen(f"{cluster.url}/healthz"))["faults"]
    except urllib.error.HTTPError as error:
        return json.load(error)["faults"]


def findings(cluster, check):
    found = json.loads(cluster.tenure("doctor", "--json", check=False).stdout)
    return " ".join(f["message"] for f in found if (f["check"], f["level"]) == (check, "fault"))


def check_scheduling_works(cluster):
    job = cluster.submit("--", "sleep", "1000")
    cluster.await_state(job, "running")
    assert [each["id"] for each in cluster.json("jobs")] == [job]
    cluster.tenure("cancel", job)
    cluster.await_state(job, "cancelled")


def test_any_exception_in_the_processor_stops_only_the_history(new_cluster):
    cluster = new_cluster(CONFIG, wrapper=altered(*SHORT_TIMEOUTS, BUG)).start()
    (cluster.folder / "bug").touch()
    check_scheduling_works(cluster)
    fault = wait_until(lambda: faults(cluster).get("processor"), "the fault to show")
    assert "KeyError" in fault and "tenure rebuild" in fault and "secret" not in fault
    assert fault in findings(cluster, "services")

    (cluster.folder / "bug").unlink()
    cluster.tenure("rebuild")
    assert [each["type"] for each in cluster.decisions()][-1] == "finish"


def test_a_damaged_page_is_reported_and_rebuild_repairs_it(new_cluster):
    cluster = new_cluster(CONFIG, wrapper=altered(*SHORT_TIMEOUTS)).start()
    cluster.tenure("run", "--", "echo", "kept")
    token, decisions = cluster.token, cluster.decisions()
    cluster.stop()
    corrupt_page(cluster.home / "tenure.db", "jobs")
    assert "tenure rebuild" in findings(cluster, "database")

    check_scheduling_works(cluster.start())
    fault = wait_until(lambda: faults(cluster).get("database"), "the damage to show")
    assert "damaged" in fault and "tenure rebuild" in fault
    assert "free space" not in cluster.up.output
    assert "Stop `tenure up`" in cluster.refusal("rebuild")

    cluster.stop()
    assert "are kept" in cluster.tenure("rebuild").stdout
    cluster.start()
    assert (cluster.token, cluster.output(1)) == (token, "kept\n")
    assert cluster.decisions()[: len(decisions)] == decisions
    assert not findings(cluster, "database") and "database" not in faults(cluster)


def test_a_database_that_cannot_even_be_opened_is_replaced(new_cluster):
    cluster = new_cluster(CONFIG).start()
    cluster.tenure("run", "--", "true")
    cluster.stop()
    with (cluster.home / "tenure.db").open("r+b") as file:
        file.write(b"\xff" * 4096)
    assert "tenure rebuild" in cluster.refusal("up", *cluster.flags)
    assert "only a backup has them: tokens" in cluster.tenure("rebuild").stderr
    assert cluster.start().job(1)["state"] == "succeeded"


def test_doctor_finds_a_broken_step_behind_the_snapshot_and_its_remedy_works(new_cluster):
    frequent_snapshots = altered(
        "import tenure.projections.snapshots as s; s.LEAST_JOURNAL_BYTES = 1"
    )
    cluster = new_cluster(CONFIG, wrapper=frequent_snapshots).start()
    for word in ("first", "second", "third"):
        cluster.tenure("run", "--", "echo", word)
    step = next(d["step"] for d in cluster.decisions() if (d["type"], d.get("job")) == ("admit", 2))
    cluster.stop()
    with closing(sqlite3.connect(cluster.home / "log.db")) as log, log:
        corrupt = "UPDATE records SET value = value || 'x' WHERE topic = ? AND instr(value, ?)"
        assert log.execute(corrupt, ("tenure.journal", b"second")).rowcount == 1

    finding = findings(cluster.start(), "journal")
    assert f"step {step} of the journal was altered" in finding
    assert f"step {step} of the journal" in cluster.refusal("rebuild")
    assert cluster.decisions()  # The tables were left as they were.

    cluster.tenure(*finding.split("`")[3].split()[1:])
    restored = new_cluster(CONFIG)
    restored.tenure("audit", "import", cluster.folder / "FILE")
    assert restored.start().tenure("run", "--", "echo", "new").stdout == "new\n"
    assert [restored.output(job) for job in (1, 2)] == ["first\n", "new\n"]
