"""A broker with TLS, SASL and an authorizer, whose users have only what deploy/kafka-acls gives."""

import asyncio
import dataclasses
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from msgspec.structs import replace
from sqlalchemy import select

from tenure.projections.processors.faust_app import FaustProcessor
from tenure.projections.sql import tables
from tenure.schemas.config.cluster import Policy
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.units import MINUTE
from tenure.streams.kafka.compacted import CompactedTopic
from tenure.streams.kafka.log import KafkaLog
from tenure.streams.kafka.provision import TOPICS, config_for
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.log import LogUnavailable
from tenure.streams.topics import BUDGETS_TOPIC, Topic
from tests.support.api import stop
from tests.support.examples import launch, subscribe
from tests.support.production_cluster import OWNER, ProductionCluster
from tests.support.servers import SCRIPTS, LocalKafka
from tests.support.storage.records import read_all
from tests.support.storage.script import CONFIG, Script
from tests.support.waiting import until, wait_until

ROLES = ("decision", "api", "processor", "agent", "auditor", "launcher", "subscriber")
SCRAM_ROLES = ("processor",)  # Each takes a JVM to add, so the others log in with PLAIN.

# The first listener is the broker's own and the administrator's. Tenure uses the second.
PROPERTIES = """
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{controller},SASL_SSL://{host}:{secure}
advertised.listeners=PLAINTEXT://{host}:{port},SASL_SSL://{host}:{secure}
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
ssl.keystore.type=PEM
ssl.keystore.location={keystore}
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config={security}.plain.PlainLoginModule required {users};
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
"""

pytestmark = pytest.mark.timeout(900)


def run(*command, env=None):
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class SecureKafka(LocalKafka):
    def __init__(self, folder):
        super().__init__()
        self.secure_address = f"127.0.0.1:{self.spare_port}"
        self._certificate, key, keystore = (folder / name for name in ("ca", "key", "keystore"))
        run(
            *["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=broker"],
            *["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", self._certificate],
        )
        keystore.write_text(key.read_text() + self._certificate.read_text())
        self.environment["KAFKA_EXTRA_CONFIG"] = PROPERTIES.format(
            host="127.0.0.1",
            port=self.port,
            controller=self.port + 1,
            secure=self.spare_port,
            keystore=keystore,
            security="org.apache.kafka.common.security",
            users=" ".join(f'user_{role}="{role}-password"' for role in ROLES),
        )

    def grant(self, role):
        administrator = ["--bootstrap-server", self.address]
        if role in SCRAM_ROLES:
            password = f"SCRAM-SHA-512=[password={role}-password]"
            change = ["--alter", "--user", role, "--add-config", password]
            run(SCRIPTS / "kafka", "tool", "ConfigCommand", *administrator, *change)
        env = os.environ | {"KAFKA_ACLS": "./kafka tool AclCommand", "TENURE_KAFKA_PREFIX": ""}
        run("env", "-C", SCRIPTS, "../kafka-acls", role, role, *administrator, env=env)

    def login(self, role):
        return {
            "TENURE_KAFKA_USER": role,
            "TENURE_KAFKA_PASSWORD": f"{role}-password",
            "TENURE_KAFKA_MECHANISM": "SCRAM-SHA-512" if role in SCRAM_ROLES else "PLAIN",
            "TENURE_KAFKA_CA_FILE": str(self._certificate),
            "TENURE_KAFKA_TIMEOUT": "30s",
        }

    def settings(self, role, **changes):
        settings = KafkaSettings.from_environment(self.secure_address, self.login(role))
        return dataclasses.replace(settings, **changes)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with SecureKafka(tmp_path_factory.mktemp("keys")) as broker, ThreadPoolExecutor(2) as pool:
        list(pool.map(broker.grant, ROLES))
        yield broker


async def use(settings, action=None):
    log = await KafkaLog.open(settings)
    try:
        return action and await action(log)
    finally:
        await log.close()


def test_each_role_can_do_its_work(broker, postgres, tmp_path):
    with ProductionCluster(
        tmp_path, broker.secure_address, postgres, copies=1, login=broker.login
    ) as rig:
        assert rig.tenure("run", "--", "echo", "hello").stdout == "hello\n"

        env = rig.cluster.env | broker.login("launcher")
        done = launch("--user", OWNER, "--key", "k", "--wait", "true", env=env, cwd=rig.shared)
        assert done.returncode == 0, done.stderr
        with subscribe("--only", "Admit", env=env | broker.login("subscriber")) as lines:
            assert "Admit job 1" in next(lines)

        rig.active_copy("processor")
        wait_until(lambda: rig.sql_rows("jobs")[1:], "the processor to write both jobs")
        assert rig.audit()["steps"] > 2
        subscriber = broker.settings("subscriber")
        wait_until(lambda: asyncio.run(budget_keys(subscriber)), "the budgets to be published")


async def budget_keys(settings):
    topic = CompactedTopic(settings, BUDGETS_TOPIC)
    try:
        return await topic.keys()
    finally:
        await topic.close()


async def test_sql_is_kept_by_an_account_that_may_not_make_or_write_the_topic_of_budgets(
    broker, open_database, tmp_path, caplog
):
    """The processor has the rights that 0.1.0 granted, on the topics that 0.1.0 made."""
    owner, limited = (
        KafkaSettings(broker.address, "old.", timeout_seconds=30),
        broker.settings("api", prefix="old."),
    )
    await create_topics_of_first_release(owner)
    acls = SCRIPTS / "kafka", "tool", "AclCommand", "--bootstrap-server", broker.address, "--add"
    rights = "--operation", "Read", "--operation", "Describe", "--operation", "DescribeConfigs"
    resources = "--topic", "old.", "--group", "old.", "--resource-pattern-type", "prefixed"
    run(*acls, "--allow-principal", "User:api", *rights, *resources)

    log, database = await KafkaLog.open(limited), await open_database(tmp_path / "tenure.db")
    processing = asyncio.create_task(FaustProcessor(limited, log, database).run())
    try:
        await until(lambda: "allow user api to make old.tenure.budgets" in caplog.text)
        script = Script(await KafkaLog.open(owner), replace(CONFIG, policy=Policy(window=MINUTE)))
        await script.commit()
        await script.log.close()
        await until(lambda: database.read(select(tables.decisions)), "SQL to hold the step")
        await until(lambda: "allow user api to write to old.tenure.budgets" in caplog.text)

        run(
            *acls,
            "--allow-principal",
            "User:api",
            "--operation",
            "Write",
            *resources[:2],
            *resources[4:],
        )
        await until(lambda: budget_keys(owner), "the budgets to be published")
    finally:
        await stop(processing)
        await log.close()


async def create_topics_of_first_release(settings):
    admin = AIOKafkaAdminClient(bootstrap_servers=settings.bootstrap)
    await admin.start()
    topics = [NewTopic(settings.name(t), 1, 1, topic_configs=config_for(t, 1)) for t in TOPICS]
    await admin.create_topics(topics)
    await admin.close()


async def lead(log):
    async with log.lead():
        pass


@pytest.mark.parametrize(
    ("role", "action"),
    [
        ("agent", lambda log: log.append(Topic.JOBS, [b""])),
        ("agent", lambda log: log.append(Topic.ADMIN, [b""])),
        ("agent", lambda log: read_all(log, Topic.JOBS)),
        ("api", lambda log: log.append(Topic.JOURNAL, [b""])),
        ("api", lead),
        ("auditor", lambda log: log.append(Topic.HOSTS, [b""])),
        ("subscriber", None),
    ],
)
async def test_no_role_can_do_anothers(broker, role, action):
    await use(broker.settings("decision"), lambda log: log.append(Topic.JOBS, [b"private"]))
    with pytest.raises(TenureError, match=f"does not allow user {role} to .*with kafka-acls"):
        await use(broker.settings(role), action)


@pytest.mark.parametrize(
    ("role", "changes", "error", "complaint"),
    [
        ("api", {"password": "wrong"}, BadInput, "refused the login of api"),
        ("processor", {"password": "wrong"}, BadInput, "refused the login of processor"),
        ("api", {"mechanism": "SCRAM-SHA-256"}, BadInput, "TENURE_KAFKA_MECHANISM"),
        ("api", {"ca_file": None}, BadInput, "cannot trust Kafka"),
        ("api", {"tls": False}, LogUnavailable, "TENURE_KAFKA_TLS"),
        ("api", {"user": None}, LogUnavailable, "TENURE_KAFKA_USER"),
    ],
)
async def test_a_wrong_login_says_what_to_check(broker, role, changes, error, complaint):
    with pytest.raises(error, match=complaint):
        await use(broker.settings(role, **changes))
