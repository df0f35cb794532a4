"""A pair check with real processes, which meet at the address and port that they are given."""

import json
import sys

from tests.support.live import pretend_config
from tests.support.waiting import wait_until

# Rank 0 listens, and rank 1 sends it a word. A host garbles the word while a file has its name.
LINK_TEST = """
import os, socket, sys, time
env = os.environ
port, is_bad = int(env["TENURE_PAIR_PORT"]), os.path.exists(env["TENURE_HOST"])
if env["TENURE_PAIR_RANK"] == "0":
    word = socket.create_server((env["TENURE_HOST_ADDRESS"], port)).accept()[0].recv(9)
    sys.exit(0 if word == b"ping" and not is_bad else "the word was garbled")
while (link := socket.socket()).connect_ex((env["TENURE_PEER_ADDRESS"], port)):
    time.sleep(0.05)
link.sendall(b"pong" if is_bad else b"ping")
"""


def test_a_pair_check_finds_the_one_bad_host_of_eight(new_cluster):
    check = json.dumps(f"{sys.executable} -S link_test.py --password hunter2")
    health = f'[health]\nidle_checks = ["echo $TENURE_HOST >> alone"]\npair_checks = [{check}]\n'
    cluster = new_cluster(pretend_config(hosts=8) + health)
    (cluster.folder / "link_test.py").write_text(LINK_TEST)
    (cluster.folder / "h-5").touch()
    cluster.start()
    job = cluster.submit("--gpus", 56, "--", "true")

    def states():
        return {host.name: host.state for host in cluster.client.hosts()}

    expected = {f"h-{n}": "broken" if n == 5 else "ready" for n in range(1, 9)}
    wait_until(lambda: states() == expected, "only h-5 to be out")
    cluster.tenure("wait", job)
    drains = [each for each in cluster.decisions() if each["type"] == "drain"]
    (drain,) = (each for each in drains if each["cause"] != "check")
    assert (drain["host"], drain["cause"]) == ("h-5", "fault")
    assert "failing pair check 1 with h-" in drain["reason"] and "garbled" in drain["reason"]
    assert sorted((cluster.folder / "alone").read_text().split()) == sorted(expected)

    token = cluster.tenure("token", "create", "ann").stdout.strip()
    seen = cluster.tenure("decisions", "--json", env={"TENURE_TOKEN": token}).stdout
    assert "begin_check" in seen and "hunter2" not in seen
    assert "hunter2" in cluster.tenure("decisions", "--json").stdout

    (cluster.folder / "h-5").unlink()
    cluster.tenure("undrain", "h-5")
    wait_until(lambda: set(states().values()) == {"ready"}, "h-5 to pass")
    assert (cluster.folder / "alone").read_text().split().count("h-5") == 2
    cluster.tenure("audit", "verify")
