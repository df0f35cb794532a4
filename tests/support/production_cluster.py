"""A cluster in its production shape: each service a process, on Kafka and PostgreSQL."""

import asyncio
import json
import os
import shutil
import tempfile
from pathlib import Path

from tenure import Client
from tenure.streams.kafka.settings import KafkaSettings
from tests.support.live import LiveCluster
from tests.support.servers import free_ports, query
from tests.support.storage.records import members
from tests.support.waiting import wait_until

OWNER = "nobody" if os.geteuid() == 0 else "researcher"  # A root agent runs jobs as their owners.
CONFIG = "[budgets]\nlab = 1\n"


class ProductionCluster:
    """Runs `copies` of each service. The first agent reads from Kafka, and others from the API.

    `login(role)` gives the variables with which a role logs in to Kafka.
    """

    def __init__(self, folder, kafka, database, copies, login=lambda role: {}):
        env = {"TENURE_KAFKA": kafka, "TENURE_DATABASE": database}
        self.cluster = LiveCluster(folder, env=env)
        self.database = database
        self.settings = KafkaSettings.from_environment(kafka, login("decision"))
        self.services = {}  # by role and number
        self._login = login
        self._copies = range(copies)
        self._port = free_ports(copies)

    def __enter__(self):
        self.shared = Path(tempfile.mkdtemp(prefix="tenure-jobs-"))  # where any owner may write
        self.shared.chmod(0o777)
        try:
            self._start_all()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.cluster.close()
        shutil.rmtree(self.shared)

    def start(self, role, number, wait=True):
        env = self._login(role) | {"TENURE_HOME": str(self.cluster.home / f"{role}-{number}")}
        service = self.cluster.spawn(*self._arguments(role, number), env=env)
        self.services[role, number] = service
        if wait:
            service.await_line("ready")

    def url(self, number):
        return f"http://127.0.0.1:{self._port + number}"

    def tenure(self, *arguments, **options):
        env = {"TENURE_URL": self.url(0), "TENURE_TOKEN": self.token}
        return self.cluster.tenure(*arguments, env=env, cwd=self.shared, **options)

    def audit(self):
        """What `tenure audit verify` finds, straight from Kafka."""
        done = self.cluster.tenure("audit", "verify", "--json", env=self._login("auditor"))
        return json.loads(done.stdout)

    def submit_until_answered(self, *arguments):
        """The arguments must include --key, so that a retry is safe."""
        return int(wait_until(lambda: self.tenure("submit", *arguments, check=False).stdout))

    def active_copy(self, role):
        """Which decision service or processor has the journal, once all have joined the group."""
        group = {"decision": "tenure.leader", "processor": "tenure.processor"}[role]
        numbers = {self.services[role, number].process.pid: number for number in self._copies}
        settings = KafkaSettings.from_environment(self.settings.bootstrap, self._login(role))

        def settled():
            found = asyncio.run(members(settings, group))
            return found.keys() == numbers.keys() and [numbers[p] for p in found if found[p]]

        (number,) = wait_until(settled, f"every {role} to join")
        return number

    def sql_rows(self, table):
        return [dict(row) for row in query(self.database, f"SELECT * FROM {table} ORDER BY 1, 2")]

    def _start_all(self):
        self.cluster.config_file.write_text(CONFIG)
        self._admin = self.cluster.tenure("serve", "admin-token").stdout.strip()
        self._start_together("decision")  # It makes the topics.
        self._start_together("processor", "api")
        env = {"TENURE_URL": self.url(0), "TENURE_TOKEN": self._admin}
        created = self.cluster.tenure("token", "create", OWNER, "--budget", "lab", env=env)
        self.token = created.stdout.strip()
        self.clients = [Client(self.url(number), self.token) for number in self._copies]
        self._start_together("agent")

    def _start_together(self, *roles):
        names = [(role, number) for role in roles for number in self._copies]
        for name in names:
            self.start(*name, wait=False)
        for name in names:
            self.services[name].await_line("ready")

    def _arguments(self, role, number):
        if role == "agent":
            link = ["--kafka", self.settings.bootstrap] if number == 0 else []
            host = ["--name", f"host-{number}", "--url", self.url(number), "--token", self._admin]
            return ["agent", *host, *link]
        flags = {
            "decision": ["--config", self.cluster.config_file],
            "api": ["--port", self._port + number],
        }
        return ["serve", role, *flags.get(role, [])]
