"""A head with TLS, and pretend hosts that join it with `tenure agent`, each with its own files."""

import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from urllib.parse import urlsplit

from tests.support.live import LiveCluster
from tests.support.network import certify
from tests.support.servers import free_ports
from tests.support.waiting import wait_until

CONFIG = '[budgets]\nlab = 1\n[policy]\nhost_lost_after = "{}"\ndebug_lane = false\n'


class Fleet(LiveCluster):
    def __init__(self, folder, host_lost_after="25s"):
        super().__init__(folder)
        self.config_file.write_text(CONFIG.format(host_lost_after))
        self.serve(self.new_certificate())
        self.flags += ["--config", self.config_file, "--no-local-host", "--port", free_ports(1)]
        self.flags += ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]
        self.trust(self.certificate)

    def new_certificate(self):
        """A self-signed one, with the same subject each time. Returns it and its key."""
        certify(self.folder, "head", "-addext", "subjectAltName=IP:127.0.0.1")
        return [(self.folder / name).read_text() for name in ("head.pem", "head.key")]

    def serve(self, pair):
        self.certificate, key = pair
        (self.folder / "cert.pem").write_text(self.certificate)
        (self.folder / "key.pem").write_text(key)

    def trust(self, *certificates):
        """Write the file that all the agents have as their --ca-file."""
        (self.folder / "trusted.pem").write_text("".join(certificates))

    def served(self):
        return ssl.get_server_certificate(("127.0.0.1", urlsplit(self.url).port))

    def agent_arguments(self, name, token, machine=None):
        """`machine` names the token's file and the state folder."""
        machine = machine or name
        self.token_file(machine).write_text(token)
        files = "--token-file", self.token_file(machine), "--state", self.home / machine
        link = "--url", self.url, "--ca-file", "trusted.pem"
        return "agent", "--name", name, "--pretend", "--gpus", 2, *link, *files

    def token_file(self, machine):
        return self.folder / f"{machine}.token"

    def tokens_of_hosts(self):
        return {each.id: each.user for each in self.client.tokens() if each.role == "agent"}

    def await_heartbeats(self, names):
        since = time.time() + 1  # The API reads heartbeats a moment after they are written.
        wait_until(
            lambda: all((host.last_heard or 0) > since for host in self.client.hosts(names)),
            "a heartbeat from each host",
        )


@contextmanager
def load_on(fleet):
    """Runs short jobs one after another, and yields the list of those that have ended."""
    ended, is_over = [], Event()

    def run():
        while not is_over.is_set():
            ended.append(fleet.client.submit(["echo", "done"], gpus=1).wait())

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(run) for _ in range(2)]
        try:
            yield ended
        finally:
            is_over.set()
        for worker in workers:
            worker.result()


def join_and_rotate_everything(fleet, count):
    """Returns how many short jobs ran meanwhile."""
    names, client = [f"node-{number}" for number in range(1, count + 1)], fleet.client
    join_token = fleet.tenure("token", "create", "--join", "--lifetime", "1h").stdout
    agents = [fleet.spawn(*fleet.agent_arguments(name, join_token)) for name in names]
    for agent in agents:
        agent.await_line()
    first_tokens = fleet.tokens_of_hosts()
    assert sorted(first_tokens.values()) == sorted(names)
    long_jobs = [client.submit(["sleep", "1000"], gpus=1, labels=f"host={n}") for n in names]
    wait_until(lambda: all(job.status().state == "running" for job in long_jobs))

    with load_on(fleet) as ended:
        wait_until(lambda: ended)
        client.revoke_token(next(each.id for each in client.tokens() if each.role == "join"))
        old, new = fleet.certificate, fleet.new_certificate()
        fleet.trust(old, new[0])
        fleet.serve(new)
        wait_until(lambda: fleet.served() == new[0], "the new certificate")
        fleet.trust(new[0])

        fleet.tenure("token", "rotate", "--all")
        wait_until(lambda: not first_tokens.keys() & fleet.tokens_of_hosts(), "the rotation")
        second_tokens = fleet.tokens_of_hosts()
        assert sorted(second_tokens.values()) == sorted(names)

        lines = fleet.tenure("token", "create", "--host", f"node-[1-{count}]").stdout
        for name, secret in map(str.split, lines.splitlines()):
            fleet.token_file(name).write_text(secret)
        for id in second_tokens:
            client.revoke_token(id)
        wait_until(lambda: all("now uses token" in agent.output for agent in agents))
        ended_before = len(ended)
        wait_until(lambda: len(ended) > ended_before + 2)

    fleet.kill()  # Every connection is now made anew, with the new certificate and tokens alone.
    fleet.start()
    fleet.await_heartbeats(names)
    assert {(job.state, job.run, fleet.output(job.id)) for job in ended} == {
        ("succeeded", 1, "done\n")
    }
    assert {(job.status().state, job.status().run) for job in long_jobs} == {("running", 1)}
    assert [agent.process.poll() for agent in agents] == [None] * count
    decisions = fleet.decisions()
    assert not [each for each in decisions if each["type"] == "lose_host"]
    for kind in ("make_token", "revoke_token"):
        recorded = {each["token"]: each["user"] for each in decisions if each["type"] == kind}
        assert recorded.items() >= (first_tokens | second_tokens).items()
    return len(ended)
