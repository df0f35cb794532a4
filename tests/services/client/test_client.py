"""Both clients against a real cluster."""

import asyncio
import hashlib
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import islice

import pytest

from tenure import AsyncClient, BadInput, Conflict, Denied, NotFound, WaitTimeout
from tenure.schemas.decisions import Admit, EndRun, Finish, Place
from tenure.services.client.calls import jobs as job_calls

ENDLESS = ["sleep", "1000"]


@pytest.fixture
def client(two_hosts, make_client, monkeypatch):
    monkeypatch.setenv("TENURE_HOME", str(two_hosts.home))
    return make_client()


def test_a_job_runs_here_with_its_terms_and_gives_its_output(client, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "blé")
    job = client.submit(
        ["sh", "-c", "echo $COLOUR; pwd -P"],
        gpus=8,
        budget="vision",
        min_runtime="1h",
        time_limit=timedelta(hours=2),
        grace=30,
    )
    ended = job.wait()
    assert (ended.id, ended.state, ended.budget, ended.gpus) == (job.id, "succeeded", "vision", 8)
    assert (ended.min_runtime, ended.time_limit, ended.grace) == (3600, 7200, 30)
    written = b"".join(chunk.data for chunk in job.logs(follow=True)).decode()
    assert written == job.output() == f"blé\n{tmp_path.resolve()}\n"


def test_a_waiting_job_says_why_outlasts_a_timeout_and_is_cancelled(client):
    client.submit(ENDLESS, gpus=16)
    job = client.submit(ENDLESS, gpus=8)
    assert job.why().reason
    with pytest.raises(WaitTimeout, match="still queued"):
        job.wait(timeout=0.05)
    job.cancel()
    assert job.wait().state == job.status().state == "cancelled"


def test_a_dry_run_answers_and_submits_nothing(client):
    before = client.jobs(all=True)
    assert client.dry_run(["true"], gpus=8).reason
    with pytest.raises(BadInput, match="fits no host"):
        client.dry_run(["true"], gpus=12)
    assert len(client.jobs(all=True)) == len(before)


def test_a_key_makes_one_job_and_is_for_one_request(client):
    key = uuid.uuid4().hex
    assert client.submit(["true"], key=key).id == client.submit(["true"], key=key).id
    with pytest.raises(Conflict, match=key):
        client.submit(["false"], key=key)


def test_a_batch_is_answered_in_order_and_may_be_sent_again(client, monkeypatch):
    monkeypatch.setattr(job_calls, "MAX_BATCH_JOBS", 2)
    budgets = ["vision", "nowhere", "language/eval"]
    batch = [client.prepare(["true"], budget=budget) for budget in budgets]
    first, again = client.submit_batch(batch), client.submit_batch(batch)
    assert [each.job and each.job.budget for each in first] == ["vision", None, "language/eval"]
    assert "nowhere" in first[1].error
    assert [each.job and each.job.id for each in again] == [e.job and e.job.id for e in first]


def test_a_list_of_jobs_is_read_page_by_page(client, monkeypatch):
    ids = [each.job.id for each in client.submit_batch(client.prepare(["true"]) for _ in range(5))]
    monkeypatch.setattr(job_calls, "MAX_PAGE_JOBS", 2)
    assert [job.id for job in client.jobs(all=True)] == list(range(1, ids[-1] + 1))


def test_following_one_job_gives_typed_decisions_until_it_ends(client):
    job = client.submit(["true"])
    story = client.decisions(job=job.id, follow=True)
    assert [type(each.decision) for each in story] == [Admit, Place, EndRun, Finish]
    assert list(client.decisions(story.cursor, job=job.id, follow=True)) == []


def test_a_subscription_resumes_from_its_cursor_at_any_decision(client):
    client.submit(["true"]).wait()
    everything = list(client.decisions())
    for count in (0, 1, 3, len(everything)):
        first = client.decisions()
        head = list(islice(first, count))
        assert (head + list(client.decisions(first.cursor)))[: len(everything)] == everything
    with pytest.raises(BadInput, match="cursor"):
        next(client.decisions("somewhere"))


def test_hosts_are_listed_drained_and_undrained(client):
    assert client.drain("h-2", "fan & belt?").state == "drained"
    assert "fan & belt?" in {host.name: host for host in client.hosts()}["h-2"].reason
    assert client.undrain("h-2").state == "ready"
    with pytest.raises(NotFound):
        client.drain("h-9")
    with pytest.raises(BadInput, match="not a host name"):
        client.drain("../tokens")


def test_a_token_works_in_its_budget_until_it_is_revoked(client, make_client):
    token = client.create_token("vision0", budgets=["vision"])
    theirs = make_client(token=token.secret)
    assert theirs.whoami().user == "vision0"
    assert theirs.submit(["true"]).accepted.budget == "vision"
    assert {each.user for each in theirs.tokens()} == {"vision0"}
    with pytest.raises(Denied):
        theirs.create_token("another")
    assert token.id in [each.id for each in client.tokens()]
    client.revoke_token(token.id)
    with pytest.raises(Denied):
        theirs.budgets()


def test_the_journal_comes_in_pages_of_stored_steps(client):
    page = client.journal()
    assert page.records
    assert all(hashlib.sha256(step.value).hexdigest() == step.key.decode() for step in page.records)
    assert all(step.offset >= page.next for step in client.journal(page.next).records)


def test_threads_share_a_client(two_hosts):
    def run(number):
        job = two_hosts.client.submit(["echo", number])
        return b"".join(chunk.data for chunk in job.logs(follow=True))

    with ThreadPoolExecutor(4) as threads:
        assert list(map(int, threads.map(run, range(8)))) == list(range(8))


async def test_tasks_share_an_async_client(two_hosts):
    async with AsyncClient(two_hosts.url, two_hosts.token) as client:
        jobs = await asyncio.gather(*(client.submit(["sh", "-c", f"exit {n}"]) for n in range(4)))
        ended = await asyncio.gather(*(job.wait() for job in jobs))
    assert [job.exit_code for job in ended] == [0, 1, 2, 3]
