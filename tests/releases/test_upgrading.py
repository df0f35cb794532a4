"""The manual's upgrade with a job running, and agents that the cluster cannot serve."""

import socket
from contextlib import contextmanager

import pytest

from tenure.schemas.avro.codec import MARKER
from tenure.schemas.formats import OLDEST_PROTOCOL, PROTOCOL
from tenure.streams.kafka.log import KafkaLog
from tenure.streams.topics import Topic
from tests.releases.installation import Installation
from tests.releases.write_home import HOMES
from tests.support.live import LiveCluster
from tests.support.other_releases import speaking
from tests.support.waiting import wait_until

# It prints each word that is put in the file `say`, until one is `end`.
PARROT = """
echo started; touch started
while sleep 0.05; do
  [ -s say ] && read word < say && echo $word && rm say && [ $word = end ] && exit 0
done
"""
# It logs each start, and needs a moment of its grace to save.
TRAINER = """
trap 'sleep 0.2; echo saved $TENURE_RUN; exit 75' TERM
echo started $TENURE_RUN; touch started-$TENURE_RUN
while sleep 0.05; do :; done
"""


class Site(LiveCluster):
    """`tenure up`, or on Kafka each service alone, and an agent of its own on one port."""

    def __init__(self, folder, kafka=None, database=None):
        env = kafka and {
            "TENURE_KAFKA": kafka.bootstrap,
            "TENURE_KAFKA_PREFIX": kafka.prefix,
            "TENURE_DATABASE": database,
        }
        super().__init__(folder, env=env)
        self.kafka = kafka
        self.config_file.write_text('[policy]\nhost_lost_after = "10m"\n')
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def start(self, release=()):
        seed, port = ("--config", self.config_file), ("--port", self.port)
        with self._of(release):
            if self.kafka:
                self.services = [self.spawn("serve", "decision", *seed)]
                self.services[0].await_line()
                self.services += self.spawn("serve", "processor"), self.spawn("serve", "api", *port)
            else:
                self.services = [self.spawn("up", "--no-local-host", *seed, *port)]
        for service in self.services:
            service.await_line()
        if not (self.home / "token").exists():
            self.tenure("serve", "admin-token")
        return self

    def stop(self):
        assert {service.stop() for service in self.services} == {0}

    def start_agent(self, release=()):
        token = self.tenure("token", "create", "--host", "node").stdout.strip()
        flags = ["--kafka", self.kafka.bootstrap] if self.kafka else []
        with self._of(release or NOT_ROOT):
            return self.spawn("agent", "--name=node", "--url", self.url, "--token", token, *flags)

    def start_parrot(self):
        job = self.submit("--", "sh", "-c", PARROT)
        wait_until((self.folder / "started").exists, "the job to start")
        return job

    def have_it_say(self, word):
        (self.folder / "say").write_text(f"{word}\n")
        wait_until(lambda: not (self.folder / "say").exists(), f"the job to say {word}")

    def see_that_it_ran_once(self, job, *words):
        assert len(self.await_state(job, "succeeded")["runs"]) == 1
        assert self.tenure("logs", job).stdout.split() == ["started", *words]

    @contextmanager
    def _of(self, release):
        self.wrapper = release
        yield
        self.wrapper = ()


AS_ITSELF = "import os; os.geteuid = lambda: 1"  # An agent that is root runs no job of root's.
NOT_ROOT = speaking(PROTOCOL, AS_ITSELF)


@pytest.fixture(params=["embedded", "kafka"])
def site(request, tmp_path):
    servers = ("kafka", "postgres") if request.param == "kafka" else ()
    with Site(tmp_path, *map(request.getfixturevalue, servers)) as site:
        yield site


def await_words(service, words):
    wait_until(lambda: words in service.output or service.process.poll() is not None, repr(words))
    assert words in service.output and service.process.poll() is None


def test_a_job_runs_through_the_manuals_steps(site):
    agent = site.start_agent()
    agent.await_line()
    job = site.start_parrot()
    site.tenure("audit", "export", "backup.avro", "--store")

    site.stop()
    site.have_it_say("services-down")
    site.start()
    assert site.tenure("run", "--", "echo", "old agent").stdout == "old agent\n"

    assert agent.stop() == 0
    site.have_it_say("agent-down")
    site.start_agent().await_line()
    site.have_it_say("end")
    site.see_that_it_ran_once(job, "services-down", "agent-down", "end")
    site.tenure("audit", "verify")


@pytest.mark.parametrize("release", sorted(HOMES.iterdir()), ids=lambda path: path.name)
def test_a_run_saves_under_a_releases_agent_and_under_its_supervisor(site, release, tmp_path):
    installation = Installation(tmp_path / "venv", release)
    site.shared_account = False  # 0.1.0 has no such flag.
    *python, program = installation.wrapper
    wrapper = [*python, f"{AS_ITSELF}; {program}"]
    agent = site.start_agent(wrapper)
    agent.await_line()
    job = site.submit("--", "sh", "-c", TRAINER)
    wait_until((site.folder / "started-1").exists, "the first run to start")
    site.client.requeue(job)
    wait_until((site.folder / "started-2").exists, "the second run to start")

    assert agent.stop() == 0
    installation.upgrade()
    site.shared_account = True
    site.start_agent(wrapper).await_line()
    site.client.requeue(job)
    wait_until((site.folder / "started-3").exists, "the third run to start")
    site.tenure("cancel", job)

    assert [run["exit_code"] for run in site.await_state(job, "cancelled")["runs"]] == [75] * 3
    said = [f"{word} {run}" for run in (1, 2, 3) for word in ("started", "saved")]
    assert [line for line in site.output(job).splitlines() if line in said] == said
    site.tenure("audit", "verify")


def test_an_agent_that_cannot_be_served_is_told_and_its_job_goes_on(site):
    old = site.start_agent(speaking(OLDEST_PROTOCOL, AS_ITSELF))
    old.await_line()
    job = site.start_parrot()

    site.stop()
    await_words(old, "keeps trying")
    site.start(speaking(PROTOCOL + 1))
    await_words(old, f"this agent is too old: it speaks protocol {OLDEST_PROTOCOL}")
    waiting = site.submit("--", "true")
    site.have_it_say("too-old")

    old.stop()
    site.stop()
    site.start()
    new = site.start_agent(speaking(PROTOCOL + 1, AS_ITSELF))
    await_words(new, f"this agent is too new: it speaks protocol {PROTOCOL + 1}")
    site.have_it_say("too-new")
    site.have_it_say("end")

    site.stop()
    site.start(speaking(PROTOCOL + 1))
    site.see_that_it_ran_once(job, "too-old", "too-new", "end")
    assert len(site.await_state(waiting, "succeeded")["runs"]) == 1


@pytest.mark.parametrize("site", ["kafka"], indirect=True)
def test_an_idle_agent_on_kafka_that_cannot_be_served_draws_no_jobs(site):
    often = "import tenure.services.agent.links.api_link as link; link.CHECK_SECONDS = 0"
    agent = site.start_agent(speaking(PROTOCOL, AS_ITSELF, often))
    agent.await_line()
    site.services.pop().stop()
    site.wrapper = speaking(PROTOCOL + 1)
    site.spawn("serve", "api", "--port", site.port).await_line()
    await_words(agent, "this agent is too old")
    site.config_file.write_text('[policy]\nhost_lost_after = "5s"\n')
    site.tenure("apply", site.config_file, "--yes")
    wait_until(lambda: site.client.hosts()[0].state == "lost", "the host to be lost")


@pytest.mark.parametrize("site", ["kafka"], indirect=True)
async def test_an_agent_that_cannot_read_kafkas_decisions_takes_them_from_the_api(site):
    agent = site.start_agent()
    agent.await_line()
    job = site.start_parrot()
    log = await KafkaLog.open(site.kafka, create=False)
    try:
        await log.append(Topic.DECISIONS, [MARKER + b"\xff" * 8 + b"of a newer schema"])
    finally:
        await log.close()
    await_words(agent, "a newer Tenure wrote a record of tenure.decisions")
    assert site.tenure("run", "--", "echo", "served").stdout == "served\n"
    site.have_it_say("end")
    site.see_that_it_ran_once(job, "end")
