"""Writes this release's home, which every later one must open: python -m tests.releases.write_home

`home.tar.gz` has a home, its cluster.toml and a backup. `answers.json` has what it answered.
"""

import getpass
import json
import re
import socket
import sqlite3
import tarfile
import tempfile
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from tenure import Client
from tenure.services.agent.supervisor.run_folder import RunFolder, boot_id
from tests.releases.installation import write_source
from tests.releases.versions import write_versions
from tests.support.live import LiveCluster, pretend_config
from tests.support.other_releases import altered
from tests.support.waiting import wait_until

HOMES = Path(__file__).with_name("homes")
CONFIG = pretend_config(3, {"language": 3, "language/eval": 1, "vision": 1}, grace="20s")
ANONYMOUS = altered(
    "import tenure.schemas.system.accounts as a; a.own_account = lambda: 'keeper'",
    "import tenure.projections.snapshots as s; s.LEAST_JOURNAL_BYTES = 4096",
)
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "WORD": "remembered"}
FOR_EVER = "echo run $TENURE_RUN; exec sleep 1000"


def submit(client, script, **terms):
    return client.submit(["sh", "-c", script], folder="/", environment=ENVIRONMENT, **terms).id


def until_it_speaks(client, job):
    wait_until(lambda: client.output(job), f"job {job}'s output")
    return job


def make_people(cluster):
    create = "token", "create", "--json"
    ada, ben, gone = (
        json.loads(cluster.tenure(*create, name, "--budget", budget).stdout)
        for name, budget in (("ada", "language/eval"), ("ben", "vision"), ("gone", "vision"))
    )
    cluster.tenure("token", "revoke", gone["id"])
    cluster.tenure("budget", "set", "vision", "--weight", 2, "--reason", "a deadline")
    cluster.tenure("budget", "create", "robots", "--purpose", "grasping")
    return {"ada": ada["secret"], "ben": ben["secret"]}, gone["secret"]


def make_the_past(cluster, ada, ben):
    first = submit(ada, "echo $WORD", gpus=1, name="first", key="first")
    failed = submit(ben, "echo oops >&2; exit 3", gpus=0.5)
    array = submit(ben, "echo task $TENURE_ARRAY_INDEX", array=range(3))
    after = submit(ada, "echo after", after_ok=[first])
    gang = submit(ada, '[ $TENURE_HOST_RANK = 1 ] || echo "$TENURE_HOST_COUNT hosts"', gpus=16)
    for job in (first, failed, array, after, gang):
        cluster.client.wait(job)
    ben.cancel(cancelled := until_it_speaks(ben, submit(ben, FOR_EVER, gpus=2)))
    ben.wait(cancelled)

    cluster.tenure("drain", "h-2", "h-3", "--reason", "a fan")
    once = "echo run $TENURE_RUN; [ $TENURE_RUN = 2 ] || exec sleep 1000"
    victim = until_it_speaks(ben, submit(ben, once, gpus=8, min_runtime=0))
    ada.wait(submit(ada, "echo claimant", gpus=8))
    ben.wait(victim)


def leave_work(cluster, ada):
    """A run that ends once the services are down, and jobs that wait. Gives their later output."""
    script = "echo before; sleep 1000 & wait; echo meanwhile"
    running = until_it_speaks(ada, submit(ada, script, gpus=8))
    return {
        running: "before\nmeanwhile\n",
        submit(ada, "echo $WORD", gpus=8): "remembered\n",
        submit(ada, "echo next", after_ok=[running]): "next\n",
    }, submit(ada, "echo $WORD", hold=True)


def end_the_run(cluster):
    below = {child for each in cluster.processes() for child in each.children(recursive=True)}
    (sleep,) = (each for each in below if each.name() == "sleep")
    folder = RunFolder(max(cluster.home.glob("agent/hosts/*/runs/*"), key=lambda p: float(p.name)))
    sleep.terminate()
    wait_until(lambda: folder.read().ending, "the supervisor to record the exit")


def answers_of(cluster):
    ended = [job["id"] for job in cluster.json("jobs", "--all") if job["ended"]]
    return {
        "time": time.time(),
        "jobs": [cluster.json("job", job) for job in ended],
        "logs": {job: cluster.tenure("logs", job).stdout for job in ended},
        "budgets": cluster.json("budgets"),
        "hosts": {host["name"]: host["state"] for host in cluster.json("hosts")},
        "decisions": cluster.decisions(),
        "head": cluster.json("audit", "export", "backup.avro", "--store")["head"],
    }


def tidy(home):
    for database in home.glob("*.db"):
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("VACUUM")  # Closing also folds the write-ahead log in.
    for record in home.glob("agent/hosts/*/runs/*/record"):
        record.write_text(record.read_text().replace(boot_id(), "0" * len(boot_id())))


def refuse_traces_of_this_machine(folder):
    places = folder, Path.home(), Path(__file__).parents[2]
    words = [*map(str, places), getpass.getuser(), socket.gethostname(), boot_id()]
    trace = re.compile("|".join(rf"(?<![a-z]){re.escape(word)}(?![a-z])" for word in words))
    for path in (folder / "answers.json", *(folder / "home").rglob("*")):
        if path.is_file() and (found := trace.search(path.read_text("latin-1"))):
            raise SystemExit(f"{path.name} holds {found[0]!r}, which is this machine's.")


def ownerless(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def write(folder, destination):
    with LiveCluster(folder, CONFIG, wrapper=ANONYMOUS) as cluster:
        tokens, revoked = make_people(cluster)
        ada, ben = (Client(cluster.url, token) for token in tokens.values())
        make_the_past(cluster, ada, ben)
        unfinished, held = leave_work(cluster, ada)
        answers = answers_of(cluster)
        cluster.stop()
        end_the_run(cluster)
    answers |= {"tokens": tokens, "revoked": revoked, "unfinished": unfinished, "held": held}
    text = json.dumps(answers, indent=1) + "\n"
    (folder / "answers.json").write_text(text)
    tidy(cluster.home)
    refuse_traces_of_this_machine(folder)
    destination.mkdir(parents=True, exist_ok=True)
    (destination / "answers.json").write_text(text)
    with tarfile.open(destination / "home.tar.gz", "w:gz") as archive:  # Git holds no FIFO.
        for name in ("home", "cluster.toml", "backup.avro"):
            archive.add(folder / name, name, filter=ownerless)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch), HOMES / version("tenure"))
    write_versions(HOMES / version("tenure"))
    write_source(HOMES / version("tenure"))
    print(f"Wrote {HOMES / version('tenure')}")
